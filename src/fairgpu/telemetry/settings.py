"""The `telemetry` section of the configuration. Times are milliseconds."""

import re
from dataclasses import dataclass

from fairgpu.text import is_plain_url
from fairgpu.units import DAY, HOUR, MINUTE, SECOND, format_duration, parse_size
from fairgpu.yaml_values import Reader, Value


@dataclass(frozen=True, slots=True)
class Telemetry:
    dcgm_exporter: str | None = None  # In this URL, {node} stands for a node's name.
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


def read_telemetry(section: Value) -> Telemetry:
    settings = Telemetry(**section.fields(_KEYS))
    if settings.stop_idle_after is not None and settings.stop_idle_after < settings.idle_after:
        raise section.error(
            f"stop_idle_after is shorter than idle_after ({format_duration(settings.idle_after)}), so jobs would be "
            "stopped before their owners are told: raise the one or lower the other"
        )
    return settings


def _url(value: Value) -> str:
    url = value.text().replace("{node}", "node")
    if not is_plain_url(url) or re.search("[{}]", url):
        raise value.error('dcgm_exporter must be a URL like "http://{node}:9400/metrics", without a user or password')
    return value.text()


def _interval(value: Value) -> int:
    if not 100 <= (every := value.duration()) <= HOUR:
        raise value.expected("from 100ms to 1h")
    return every


def _size(value: Value) -> int:
    text = value.text()
    with value.blamed():
        size = parse_size(text)
    if size < 1 << 20:
        raise value.expected("a size of at least 1M")
    return size


_KEYS: dict[str, Reader] = {
    "dcgm_exporter": _url,
    "every": _interval,
    "retention": Value.positive_duration,
    "idle_after": Value.positive_duration,
    "stop_idle_after": Value.positive_duration,
    "outsider_memory": _size,
}
