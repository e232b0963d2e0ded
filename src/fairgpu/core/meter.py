"""GPU time over an exact sliding window."""

from __future__ import annotations

from heapq import heappop, heappush


class Meter:
    """The area under a count, of GPUs or of centigpus, over the last `window` milliseconds.

    A change of `gpus` at time `t` adds `gpus * (now - t)`, until it is a window old and adds
    `gpus * window`. So three sums are enough, and changes may be told late and in any order.
    """

    __slots__ = ("_above", "_moment", "_recent", "_settled", "level", "window")

    def __init__(self, window: int, above: Meter | None = None) -> None:
        self._above = above  # it counts all that this one does
        self.window = window
        self.level = 0  # GPUs now
        self._settled = 0  # GPUs one window ago
        self._moment = 0  # the sum of gpus * t over the recent changes
        self._recent: list[tuple[int, int]] = []

    def change(self, at: int, gpus: int) -> None:
        change, moment, opens = (at, gpus), gpus * at, at - self.window
        meter: Meter | None = self
        while meter:
            meter.level += gpus
            meter._moment += moment
            heappush(meter._recent, change)
            if meter._recent[0][0] <= opens:
                meter._settle(at)
            meter = meter._above

    def total(self, now: int) -> int:
        """GPU-milliseconds in the window that ends at `now`, which never decreases between calls."""
        if self._recent and self._recent[0][0] <= now - self.window:
            self._settle(now)
        return self._settled * self.window + (self.level - self._settled) * now - self._moment

    def _settle(self, now: int) -> None:
        recent, opens = self._recent, now - self.window
        while recent and recent[0][0] <= opens:
            at, gpus = heappop(recent)
            self._settled += gpus
            self._moment -= gpus * at
