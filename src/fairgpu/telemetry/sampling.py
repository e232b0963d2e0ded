"""Samples all of a server's GPUs in rounds. The sources are asked at once, and none is awaited beyond a deadline."""

import logging
import threading
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import NamedTuple

from fairgpu.executors.base import AttemptId
from fairgpu.health.faults import ReportFault, Xids
from fairgpu.telemetry.dcgm import Exporter
from fairgpu.telemetry.gpu_faults import Faults, Leftovers
from fairgpu.telemetry.gpu_users import Use, Users
from fairgpu.telemetry.kernel_log import KernelLog
from fairgpu.telemetry.nvml import Nvml
from fairgpu.telemetry.readings import Holders, PodOf, Rank, Reading, Source, merged
from fairgpu.telemetry.settings import Telemetry
from fairgpu.units import SECOND, format_duration

NVML_LAG = 4  # These seconds cover the time between two looks, and the second over which NVML averages activity.


class Round(NamedTuple):
    readings: dict[AttemptId, list[Reading]]
    use: Use | None  # This is None on a cluster.


class Gpus:
    def __init__(
        self,
        settings: Telemetry,
        report: ReportFault,
        xids: Xids,
        place: Users | PodOf | None,
        use_nvml: bool,
        kernel_log: KernelLog | None = None,
    ) -> None:
        """On one machine the `place` tells who uses its GPUs. On Kubernetes it names each rank's pod."""
        self.has_sources = use_nvml or settings.dcgm_exporter is not None
        self.users = place if isinstance(place, Users) else None
        self._pod_of = None if isinstance(place, Users) else place
        self._settings = settings
        self._faults = Faults(report, xids, Holders({}, [], self._pod_of))
        self.nvml = Nvml(self.users.node.name, self.users.node.gpus, self._faults) if self.users and use_nvml else None
        self._kernel_log = kernel_log
        if kernel_log and kernel_log.problem:
            log.info("only NVML reports GPU faults", extra={"fields": {"cause": kernel_log.problem}})
        self._leftovers = Leftovers(self._faults)
        self._rounds = Rounds(settings.timeout)
        self._exporters: dict[str, Exporter] = {}

    def read(self, nodes: Mapping[str, tuple[str, ...]], ranks: list[Rank], full: bool = True) -> Round:
        """Take a sample. One that is not a `full` round only finds who uses the GPUs, from NVML alone if possible."""
        holders = self._faults.holders = Holders(nodes, ranks, self._pod_of)
        if url := self._settings.dcgm_exporter:
            self._exporters = {
                node: self._exporters.get(node) or Exporter(url, node, self._settings.timeout, self._faults)
                for node, gpus in nodes.items()
                if gpus
            }
        exporters: list[Source] = [*self._exporters.values()]
        if self.nvml:
            self.nvml.with_gpm, let_go = full, not self.nvml.wanted
            readings = self._rounds.read([self.nvml, *exporters], resting=() if full else exporters)
            for address, xid in self._kernel_log.xids() if self._kernel_log else ():
                if gpu := self.nvml.at_address.get(address):
                    self._faults.xid(gpu, xid)
        else:
            readings, let_go = self._rounds.read(exporters), False
        use = self.users.review(readings, holders, ranks, NVML_LAG if self.nvml else 0) if self.users else None
        if use and self.users and let_go:
            use.opaque.update(range(len(self.users.node.gpus)))
        if full:
            self._leftovers.review(readings, holders, use.explained if use else None)
        return Round(holders.by_attempt(r for r in readings if not (use and r.gpu in use.mixed_signals)), use)


log = logging.getLogger("fairgpu")


class Rounds:
    def __init__(self, timeout: int) -> None:
        self._timeout = timeout
        self._late: dict[Source, Future[list[Reading]]] = {}  # These sources are not asked again until they answer.
        self._failing: set[Source] = set()

    def read(self, sources: Sequence[Source], resting: Collection[Source] = ()) -> list[Reading]:
        """Ask every source that is not `resting`, and merge their readings."""
        self._late = {source: answer for source, answer in self._late.items() if not answer.done()}
        for source in self._late:  # The first interruption may have come before there was anything to interrupt.
            source.interrupt()
        self._failing &= set(sources)
        answers = {source: _ask(source) for source in sources if source not in self._late and source not in resting}
        wait(answers.values(), self._timeout / SECOND)
        readings = []
        for source, answer in answers.items():
            if not answer.done():
                self._late[source] = answer
                source.interrupt()
                self._tell(source, f"no answer within {format_duration(self._timeout)}")
            elif error := answer.exception():
                self._tell(source, str(error)[:200] or type(error).__name__)
            else:
                readings += answer.result()
                self._tell(source, None)
        return merged(readings)

    def _tell(self, source: Source, problem: str | None) -> None:
        """Log only when a source begins to fail, or recovers."""
        if problem and source not in self._failing:
            self._failing.add(source)
            log.warning("telemetry is unknown", extra={"fields": {"source": source.name, "cause": problem}})
        elif not problem and source in self._failing:
            self._failing.remove(source)
            log.warning("telemetry is back", extra={"fields": {"source": source.name, "cause": None}})


def _ask(source: Source) -> Future[list[Reading]]:
    """Ask on a daemon thread, since at exit Python would wait for the threads of a pool."""
    answer: Future[list[Reading]] = Future()

    def run() -> None:
        try:
            answer.set_result(source.read())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run, name=source.name, daemon=True).start()
    return answer
