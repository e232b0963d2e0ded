"""All the GPUs of a server, read one round at a time."""

from collections.abc import Mapping

from fairgpu.executors.base import AttemptId
from fairgpu.health.signals import ReportFault, Xids
from fairgpu.telemetry.dcgm import Exporter
from fairgpu.telemetry.faults import Faults, Leftovers
from fairgpu.telemetry.holders import Holders, PodOf, Rank
from fairgpu.telemetry.nvml import Nvml
from fairgpu.telemetry.readings import Reading, Source
from fairgpu.telemetry.rounds import Rounds
from fairgpu.telemetry.settings import Telemetry


class Gpus:
    def __init__(
        self, settings: Telemetry, report: ReportFault, xids: Xids, pod_of: PodOf | None, use_nvml: bool
    ) -> None:
        self.has_sources = use_nvml or settings.dcgm_exporter is not None
        self.nvml: Nvml | None = None
        self._settings, self._pod_of, self._use_nvml = settings, pod_of, use_nvml
        self._faults = Faults(report, xids, Holders({}, [], pod_of))
        self._leftovers = Leftovers(self._faults)
        self._rounds = Rounds(settings.timeout)
        self._exporters: dict[str, Exporter] = {}

    def read(self, nodes: Mapping[str, tuple[str, ...]], ranks: list[Rank]) -> dict[AttemptId, list[Reading]]:
        holders = self._faults.holders = Holders(nodes, ranks, self._pod_of)
        if self._use_nvml and self.nvml is None and len(nodes) == 1:  # a renamed host is two nodes for a moment
            self.nvml = Nvml(*next(iter(nodes.items())), self._faults)
        if url := self._settings.dcgm_exporter:
            self._exporters = {
                node: self._exporters.get(node) or Exporter(url, node, self._settings.timeout, self._faults)
                for node in nodes
            }
        sources: list[Source] = [*([self.nvml] if self.nvml else []), *self._exporters.values()]
        readings = self._rounds.read(sources)
        self._leftovers.review(readings, holders)
        return holders.by_attempt(readings)
