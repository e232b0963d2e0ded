"""Which attempt a reading belongs to."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from fairgpu.executors.base import AttemptId
from fairgpu.telemetry.readings import Reading

PodOf = Callable[[AttemptId, int], tuple[str, str]]  # a rank's namespace and pod


class Rank(NamedTuple):
    attempt: AttemptId
    number: int
    node: str
    slots: tuple[int, ...]


class Holders:
    """On Kubernetes the device plugin picks the devices, so there only the pod's name tells who holds one."""

    def __init__(self, nodes: Mapping[str, tuple[str, ...]], ranks: Iterable[Rank], pod_of: PodOf | None) -> None:
        """`nodes` has the UUIDs of each node's GPUs, with a blank for each that is unmanaged."""
        self.nodes = nodes
        self._by_pod = pod_of is not None
        self._ranks: dict[tuple[str, object], list[Rank]] = {}
        for rank in ranks:
            for key in [pod_of(rank.attempt, rank.number)] if pod_of else rank.slots:
                self._ranks.setdefault((rank.node, key), []).append(rank)

    def of(self, reading: Reading) -> list[Rank]:
        """Several, if they share the GPU."""
        return self._ranks.get((reading.node, reading.pod if self._by_pod else self._slot(reading)), [])

    def slots(self, reading: Reading) -> tuple[int, ...] | None:
        """The slots that a GPU may stand for: none named if it could be any, and None if it is not ours."""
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
        return reading.index if reading.uuid is None or uuids[reading.index].startswith("FAKE-") else None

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
