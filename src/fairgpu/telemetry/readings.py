"""A reading of one GPU, from any source, and how to find the attempts that it belongs to."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from fairgpu.executors.base import AttemptId

IDLE_BELOW = 0.02


class Listed(NamedTuple):
    """A process that NVML lists on a GPU."""

    pid: int
    memory: int | None
    draws: bool  # It uses graphics, perhaps as well as CUDA.


@dataclass(frozen=True, slots=True)
class Reading:
    """One GPU at one moment. A signal that is absent is unknown."""

    node: str
    uuid: str | None
    index: int | None = None  # This is the source's own number for the GPU.
    pod: tuple[str, str] | None = None  # These are the namespace and name of the pod that holds it.
    signals: dict[str, float] = field(default_factory=dict)
    processes: tuple[Listed, ...] | None = None  # None means that they are unknown.

    @property
    def gpu(self) -> str:
        return self.uuid or str(self.index)

    @property
    def idle(self) -> bool | None:
        """Whether the GPU is idle, or None if that is unknown. Memory is no guide: an idle notebook keeps its model."""
        known = [self.signals[name] for name in ("busy", "sm_activity", "tensor_activity") if name in self.signals]
        if any(value >= IDLE_BELOW for value in known):
            return False
        return True if self.signals.keys() & {"busy", "sm_activity"} else None


class Source(Protocol):
    name: str  # The log calls the source by this name.

    def read(self) -> list[Reading]:
        """This may block or raise. It is not called again until it has returned."""

    def interrupt(self) -> None:
        """Make a `read` on another thread give up, if that can be done."""


def merged(readings: Iterable[Reading]) -> list[Reading]:
    """One reading for each GPU and holder. Where two sources know a signal, the first is believed."""
    found: dict[object, Reading] = {}
    for reading in readings:
        key = reading.node, reading.gpu, reading.pod
        first = found.get(key)
        found[key] = replace(first, signals=reading.signals | first.signals) if first else reading
    return list(found.values())


PodOf = Callable[[AttemptId, int], tuple[str, str]]  # It returns the namespace and name of a rank's pod.


class Rank(NamedTuple):
    attempt: AttemptId
    number: int
    node: str
    slots: tuple[int, ...]


class Holders:
    """Finds who holds a GPU. On Kubernetes the device plugin picks the devices, so only the pod's name tells."""

    def __init__(self, nodes: Mapping[str, tuple[str, ...]], ranks: Iterable[Rank], pod_of: PodOf | None) -> None:
        """`nodes` has the UUIDs of each node's GPUs, with a blank for each that is unmanaged."""
        self.nodes = nodes
        self._by_pod = pod_of is not None
        self._ranks: dict[tuple[str, object], list[Rank]] = {}
        for rank in ranks:
            for key in [pod_of(rank.attempt, rank.number)] if pod_of else rank.slots:
                self._ranks.setdefault((rank.node, key), []).append(rank)

    def of(self, reading: Reading) -> list[Rank]:
        """The ranks that hold the GPU. There are several if they share it."""
        return self._ranks.get((reading.node, reading.pod if self._by_pod else self._slot(reading)), [])

    def slots(self, reading: Reading) -> tuple[int, ...] | None:
        """The slots that a GPU may stand for. They are empty if it could be any, and None if the GPU is not managed."""
        if self._by_pod:
            return ranks[0].slots if (ranks := self.of(reading)) else ()
        return None if (slot := self._slot(reading)) is None else (slot,)

    def _slot(self, reading: Reading) -> int | None:
        """A source may count the GPUs in another order, so its index is the last resort."""
        uuids = self.nodes.get(reading.node, ())
        if reading.uuid in uuids:
            return uuids.index(reading.uuid)
        if reading.index is None or reading.index >= len(uuids) or not uuids[reading.index]:
            return None
        ours = uuids[reading.index]
        is_made_up = ours.startswith("FAKE-") or ours == f"{reading.node}:{reading.index}"  # Slurm tells no UUIDs.
        return reading.index if reading.uuid is None or is_made_up else None

    def by_attempt(self, readings: Iterable[Reading]) -> dict[AttemptId, list[Reading]]:
        """Each attempt's readings, and no more of them than it has GPUs."""
        by_rank: dict[Rank, list[Reading]] = {}
        for reading in readings:
            for rank in self.of(reading):
                by_rank.setdefault(rank, []).append(reading)
        found: dict[AttemptId, list[Reading]] = {}
        for rank, theirs in by_rank.items():
            found.setdefault(rank.attempt, []).extend(theirs[: len(rank.slots)])
        return found
