"""Find the lines in which a job reports its saves. The log's writer does this, so it can date each one.

The result is a record with these keys:

    saved   the writer's stamp of the last `fairgpu: saved`
    saves   the last word of `fairgpu: saves=notice` or `fairgpu: saves=never`
    done    not empty after `fairgpu: done`
    requeue there after `fairgpu: requeue`
"""

import re

from .records import Record

REPORT_EVERY = 0.2  # A job that saves more often than this, in seconds, is not reported each time.

_LINE = re.compile(rb"fairgpu: (saved|done|requeue|saves=notice|saves=never)[\r\n]")
# The mark starts its line, or follows a progress bar or a rank's prefix. After a space or a quote it is only mentioned,
# as when `set -x` shows a command.
_BEFORE = re.compile(rb"""([\r\n]|\] +|[^\s'"`=/_-])\Z""")
_MEANINGS = {
    b"done": {"done": "yes"},
    b"requeue": {"requeue": "yes"},
    b"saves=never": {"saves": "never"},
    # A program that gets ready to save has work to do, even if an earlier one in the same script was done.
    b"saves=notice": {"saves": "notice", "done": ""},
}
_KEPT = 256


class Scanner:
    def __init__(self) -> None:
        self.record: Record = {}  # This is replaced and never mutated, so any thread may read it.
        self._tail = b"\n"

    def feed(self, data: bytes, stamp: str) -> None:
        """Take the next piece of output, which was written at that time."""
        text = self._tail + data
        for line in _LINE.finditer(text):
            if line.end() > len(self._tail) and _BEFORE.search(text, max(line.start() - _KEPT, 0), line.start()):
                self.record = self.record | _MEANINGS.get(line[1], {"saved": stamp})
        self._tail = text[-_KEPT:]
