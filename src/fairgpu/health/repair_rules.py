"""The repair loop of one node. It is pure: facts and the time go in, and the next record comes out.

    waiting -> draining -> repairing -> checking -> repaired
       |          |          ^    |        |
    cleared       |          +----+--------+  another try
                  |               |        |
                  +---------------+--------+--> escalated -> resumed

1. A fault opens a repair. It waits, with the node still in service, until the limit lets another node out. If the
   signal was a lasting one and goes away meanwhile, it is cleared.
2. A draining node is repaired once it is empty.
3. No drain and no try begins while the node is in a person's hands. One that is under way is finished.
4. After the command succeeds, or is cut short as by the reboot that it asked for, the node is checked.
5. A try fails if the command or a check does, or if the node is not back by the deadline.
6. A person is called when the tries are used up, when there is no command, or when the node keeps needing repairs.
   Only a person ends that, unless there is no command and the cause passes by itself.
7. A repair ends with its node, if that is removed.
"""

from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import NamedTuple

from fairgpu.health.settings import RepairSettings


class Step(StrEnum):
    WAITING = auto()
    DRAINING = auto()
    REPAIRING = auto()
    CHECKING = auto()
    ESCALATED = auto()
    # The remaining steps end a repair.
    CLEARED = auto()
    REPAIRED = auto()
    RESUMED = auto()
    REMOVED = auto()


@dataclass(frozen=True, slots=True)
class Repair:
    """One time that a node fell sick. These fields are the columns of the table `repairs`."""

    id: int
    node: str
    pool: str
    gpus: int  # The node should have this many.
    source: str
    cause: str
    fatal: bool
    found: int
    step: Step = Step.WAITING
    drained: int | None = None  # The node left service at this time.
    emptied: int | None = None
    tries: int = 0
    deadline: int | None = None  # The command must finish by then, and later the node must be back by then.
    runner: str | None = None  # This server began the current try.
    problem: str | None = None  # It says why the last try failed, or why a person is needed.
    needed_person: bool = False
    told: bool = False  # The webhook has been told that a person is needed.
    ended: int | None = None  # The node was back, or removed, at this time.

    @property
    def is_under_way(self) -> bool:
        return self.step in (Step.REPAIRING, Step.CHECKING)


class Result(NamedTuple):
    """The result of what a step was waiting for: the command, the checks, or the call to the webhook."""

    problem: str | None


class Facts(NamedTuple):
    now: int
    runner: str  # It identifies this server.
    exists: bool = True
    empty: bool = False
    attended: bool = False  # A person has drained the node, or it is in maintenance.
    may_leave: bool = True  # `max_out` lets one more node out of service.
    cleared: bool = False
    repairs_today: int = 0
    absent: str | None = None  # It says why the node is not fit to be checked yet.
    result: Result | None = None


def advance(repair: Repair, facts: Facts, settings: RepairSettings | None) -> Repair:
    """Return the repair after its next move, or unchanged if there is none to make."""
    now, step = facts.now, repair.step
    overdue = repair.deadline is not None and now >= repair.deadline
    if not facts.exists and step is not Step.REPAIRING and (overdue or step is not Step.CHECKING):
        return _end(repair, Step.REMOVED, now)
    if facts.empty and repair.drained is not None and repair.emptied is None:
        return replace(repair, emptied=now)
    match step:
        case Step.WAITING if facts.cleared:
            return _end(repair, Step.CLEARED, now)
        case Step.WAITING if facts.may_leave and not facts.attended:
            return replace(repair, step=Step.DRAINING, drained=now)
        case Step.DRAINING if settings is None:
            return _escalate(repair, "there is no health.repair command")
        case Step.DRAINING if settings and facts.repairs_today >= settings.per_day:
            return _escalate(repair, "it has had all the repairs that health.repair.per_day allows")
        case Step.DRAINING if settings and facts.empty and not facts.attended:
            deadline = now + settings.timeout
            return replace(repair, step=Step.REPAIRING, tries=repair.tries + 1, deadline=deadline, runner=facts.runner)
        case Step.REPAIRING | Step.CHECKING if facts.result and facts.result.problem:
            return _fail(repair, facts.result.problem, settings)
        case Step.REPAIRING if facts.result or (overdue and repair.runner != facts.runner):
            return replace(repair, step=Step.CHECKING, deadline=now + (settings.timeout if settings else 0))
        case Step.CHECKING if facts.absent and overdue:
            return _fail(repair, facts.absent, settings)
        case Step.CHECKING if facts.result and not facts.absent:
            return _end(repair, Step.REPAIRED, now)
        case Step.ESCALATED if facts.result and not repair.told:
            return replace(repair, told=True)
        case Step.ESCALATED if facts.cleared and settings is None:
            return _end(replace(repair, needed_person=False), Step.CLEARED, now)
    return repair


def resume(repair: Repair, now: int) -> Repair:
    """End the repair because a person has said that the node is well."""
    return _end(replace(repair, needed_person=True), Step.RESUMED, now)


def _fail(repair: Repair, problem: str, settings: RepairSettings | None) -> Repair:
    if settings and repair.tries < settings.tries:
        return replace(repair, step=Step.DRAINING, deadline=None, problem=problem)
    return _escalate(repair, problem)


def _escalate(repair: Repair, problem: str) -> Repair:
    return replace(repair, step=Step.ESCALATED, deadline=None, problem=problem, needed_person=True)


def _end(repair: Repair, step: Step, now: int) -> Repair:
    return replace(repair, step=step, deadline=None, ended=now)
