"""What every source gives, whatever it reads."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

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
    index: int | None = None  # by the source's own count
    pod: tuple[str, str] | None = None  # the namespace and name of the one that holds it
    signals: dict[str, float] = field(default_factory=dict)
    processes: tuple[Listed, ...] | None = None  # None is unknown.

    @property
    def gpu(self) -> str:
        return self.uuid or str(self.index)

    @property
    def idle(self) -> bool | None:
        """Memory says nothing of this: an idle notebook keeps its model loaded."""
        known = [self.signals[name] for name in ("busy", "sm_activity", "tensor_activity") if name in self.signals]
        if any(value >= IDLE_BELOW for value in known):
            return False
        return True if self.signals.keys() & {"busy", "sm_activity"} else None


class Source(Protocol):
    name: str  # for the log

    def read(self) -> list[Reading]:
        """May block or raise. It is not called again until it has returned."""

    def interrupt(self) -> None:
        """From another thread: make `read` give up, if that can be done."""


def merged(readings: Iterable[Reading]) -> list[Reading]:
    """One reading for each GPU and holder. Where two sources know a signal, the first is believed."""
    found: dict[object, Reading] = {}
    for reading in readings:
        key = reading.node, reading.gpu, reading.pod
        first = found.get(key)
        found[key] = replace(first, signals=reading.signals | first.signals) if first else reading
    return list(found.values())
