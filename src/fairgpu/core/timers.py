"""A heap of the times at which the scheduler must look at an attempt again, such as at its timeout."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from itertools import count

from fairgpu.core.model import Attempt, Phase


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Attempt]] = []
        self._tiebreak = count()
        self._sweep_at = 100  # Ended attempts are swept out when the heap holds this many timers.

    def set(self, attempt: Attempt, at: int) -> None:
        heappush(self._heap, (at, next(self._tiebreak), attempt))
        if len(self._heap) > self._sweep_at:  # Otherwise distant timeouts would keep ended attempts in memory.
            self._heap = [timer for timer in self._heap if timer[2].phase is not Phase.ENDED]
            self._sweep_at = 2 * len(self._heap) + 100
            heapify(self._heap)

    def due(self, now: int) -> Iterator[Attempt]:
        while self._heap and self._heap[0][0] <= now:
            yield heappop(self._heap)[2]

    def next(self) -> int | None:
        while self._heap and self._heap[0][2].phase is Phase.ENDED:
            heappop(self._heap)
        return self._heap[0][0] if self._heap else None
