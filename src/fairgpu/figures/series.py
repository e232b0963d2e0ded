"""GPU time, step by step through a period."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil

from fairgpu.figures.history import Span
from fairgpu.units import WHOLE


@dataclass(frozen=True, slots=True)
class Steps:
    """A period, cut every `length` milliseconds from `origin`. The first and last steps may be shorter."""

    since: int
    until: int
    length: int
    origin: int  # This is the last cut at or before `since`.

    @classmethod
    def aligned(cls, since: int, until: int, length: int, to: int) -> "Steps":
        return cls(since, until, length, since - (since - to) % length)

    def __len__(self) -> int:
        return max(ceil((self.until - self.origin) / self.length), 0)

    def index(self, time: int) -> int:
        return (time - self.origin) // self.length

    def bounds(self, index: int) -> tuple[int, int]:
        opens = self.origin + index * self.length
        return max(opens, self.since), min(opens + self.length, self.until)


class Series:
    """Only changes in the number of GPUs are kept, so a span costs the same however many steps it covers."""

    def __init__(self, steps: Steps, spans: Iterable[Span] = ()) -> None:
        self._steps = steps
        self._changes, self._moments = [0] * (len(steps) + 1), [0] * (len(steps) + 1)
        for start, end, gpus in spans:
            start, end = max(start, steps.since), min(end, steps.until)
            if start < end:
                centigpus = round(gpus * WHOLE)  # Integers make fractions of a GPU cancel exactly.
                for at, change in ((start, centigpus), (end, -centigpus)):
                    index, into = divmod(at - steps.origin, steps.length)
                    self.change(index, change, change * into)

    def change(self, index: int, centigpus: int, moment: int) -> None:
        """Add changes within one step. `centigpus` is their sum, and `moment` weighs each by its time into the step."""
        self._changes[index] += centigpus
        self._moments[index] += moment

    def totals(self) -> list[float]:
        """GPU-milliseconds in each step."""
        level, totals = 0, []
        for change, moment in zip(self._changes[:-1], self._moments, strict=False):
            level += change
            totals.append((level * self._steps.length - moment) / WHOLE)
        return totals


def gpu_time_by_step(spans: Iterable[Span], since: int, until: int, step: int) -> list[float]:
    return Series(Steps(since, until, step, since), spans).totals()
