"""The one description of a job."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from fairgpu.units import WHOLE, from_centigpus


class Resources(NamedTuple):
    """An amount on one node."""

    gpus: int = 0  # whole ones, so none for a sharer
    millicpus: int = 0
    memory: int = 0
    fraction: int = 0  # centigpus on one device: what a sharer needs, or a node's widest gap. These do not add up

    @classmethod
    def of(cls, centigpus: int, millicpus: int = 0, memory: int = 0) -> Resources:
        return cls(centigpus // WHOLE, millicpus, memory, centigpus % WHOLE)

    @property
    def centigpus(self) -> int:
        return self.gpus * WHOLE + self.fraction

    @property
    def devices(self) -> int:
        """How many GPUs a job that needs this would see."""
        return 1 if self.fraction else self.gpus

    def plus(self, other: Resources) -> Resources:
        return Resources(self[0] + other[0], self[1] + other[1], self[2] + other[2], self[3])

    def minus(self, other: Resources) -> Resources:
        return Resources(self[0] - other[0], self[1] - other[1], self[2] - other[2], self[3])

    def covers(self, need: Resources) -> bool:
        return self[0] >= need[0] and self[1] >= need[1] and self[2] >= need[2] and (self[3] >= need[3] or self[0] > 0)


@dataclass(frozen=True, slots=True)
class Request:
    """All that the policy knows of a job. It never knows how long the job will take."""

    budget: str
    user: str
    pool: str
    nodes: int
    each: Resources  # per node
    min_runtime: int  # 0 for spare work
    priority: int = 0
    timeout: int | None = None  # per attempt
    requeue: bool = True
    retries: int = 0
    grace: int = 0  # from the notice to the kill
    pools: tuple[str, ...] = ()  # all that will do, if there are several; `pool` is the one that it is in now
    saves: int | None = None  # Its owner says that it saves AT_NOTICE, or this often. None is never.
    centigpus: int = field(init=False)  # in all

    def __post_init__(self) -> None:
        object.__setattr__(self, "centigpus", self.nodes * self.each.centigpus)

    @property
    def size(self) -> float:
        """GPUs in all, for showing."""
        return from_centigpus(self.centigpus)

    @property
    def bulk(self) -> tuple[int, int, int]:
        """Orders jobs by how hard they are to fit."""
        return self.centigpus, self.each.millicpus, self.each.memory

    @property
    def is_large_gang(self) -> bool:
        return self.nodes > 4
