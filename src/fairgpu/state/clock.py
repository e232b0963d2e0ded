"""Time that never runs backwards and ignores jumps of the wall clock."""

import time
from pathlib import Path

from fairgpu.store.store import ClockMark


class Clock:
    """Unix milliseconds, read from the wall clock once per boot and counted from the boot thereafter.

    Servers that take over from each other give their database's time as `wall`, since their own clocks may differ.
    """

    def __init__(self, last: ClockMark, wall: int | None = None) -> None:
        self._boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        uptime = _uptime()
        wall = time.time_ns() // 1_000_000 if wall is None else wall
        boot_time = last.boot_time if last.boot_id == self._boot_id else wall - uptime
        self._boot_time = max(boot_time, last.time - uptime)

    def now(self) -> int:
        return self._boot_time + _uptime()

    def mark(self, time: int) -> ClockMark:
        return ClockMark(time, self._boot_id, self._boot_time)


def _uptime() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000


def iso(at: int) -> str:
    """Write a time like `2026-12-25T10:00:00.120Z`. `strftime` is several times slower, and listings need thousands."""
    return "%04d-%02d-%02dT%02d:%02d:%02d.%03dZ" % (*time.gmtime(at // 1000)[:6], at % 1000)  # noqa: UP031


def iso_or_none(at: int | None) -> str | None:
    return None if at is None else iso(at)
