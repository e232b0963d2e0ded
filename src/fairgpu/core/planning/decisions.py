"""The interface between the scheduler and a planner. FairPlanner and the simulator's other policies implement it."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from fairgpu.core.model import Attempt, Event, Job, Reservation
from fairgpu.core.node import Node
from fairgpu.spec import Resources


class Start(NamedTuple):
    job: Job
    nodes: list[Node]
    debug: bool = False
    amounts: dict[Node, Resources] | None = None  # The job's parts take this much of each node.


class Stop(NamedTuple):
    attempt: Attempt
    for_job: Job
    debug: bool = False  # `for_job` comes through the debug lane.


class Reserve(NamedTuple):
    """Give the job this reservation in place of any that it has. With None it returns to the queue."""

    job: Job
    reservation: Reservation | None


Decision = Start | Stop | Reserve


class Planner(Protocol):
    """Decides for one pool. Each decision is carried out before the next is asked for."""

    def observe(self, event: Event) -> None: ...
    def plan(self, now: int) -> Iterator[Decision]: ...
    def wake_at(self) -> int | None: ...
