"""GPU time over an exact sliding window."""

from heapq import heappop, heappush


class Meter:
    """The area under a count, of GPUs or of centigpus, over the last `window` milliseconds.

    A change of `gpus` at time `t` adds `gpus * (now - t)`, until it is a window old and adds
    `gpus * window`. So three sums are enough, and changes may be told late and in any order.
    """

    __slots__ = ("_moment", "_recent", "_settled", "level", "window")

    def __init__(self, window: int) -> None:
        self.window = window
        self.level = 0  # GPUs now
        self._settled = 0  # GPUs one window ago
        self._moment = 0  # the sum of gpus * t over the recent changes
        self._recent: list[tuple[int, int]] = []

    def change(self, at: int, gpus: int) -> None:
        self.level += gpus
        self._moment += gpus * at
        heappush(self._recent, (at, gpus))
        if self._recent[0][0] <= at - self.window:
            self._settle(at)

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
