"""The `telemetry` section of the configuration. Times are milliseconds."""

from dataclasses import dataclass

from fairgpu.units import DAY, MINUTE, SECOND


@dataclass(frozen=True, slots=True)
class Telemetry:
    dcgm_exporter: str | None = None  # a URL, in which {node} stands for a node's name
    every: int = 30 * SECOND
    retention: int = 90 * DAY
    idle_after: int = 30 * MINUTE
    stop_idle_after: int | None = None
    outsider_memory: int = 1 << 30  # A desktop is unlikely to hold so many bytes.

    @property
    def timeout(self) -> int:
        """How long a source has to answer."""
        return min(max(self.every, SECOND), 10 * SECOND)

    @property
    def save_every(self) -> int:
        return 10 * self.every
