"""Reads XIDs from this machine's kernel log, since NVML does not deliver some of the worst: 79, 119 and 120."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

PATH = "/dev/kmsg"
LONGEST_RECORD = 8192

Address = tuple[int, int, int]  # These are the PCI domain, bus and device.

# Only the start of a message counts, since other messages quote text that users choose.
_AT = rb"(?:PCI:)?([0-9a-fA-F]{4,8}):([0-9a-fA-F]{2}):([0-9a-fA-F]{2})"
_XID = re.compile(rb"[^; ]*;NVRM: Xid \(" + _AT + rb"[^)]*\): (\d{1,4})\b")


class KernelLog:
    def __init__(self) -> None:
        """The kernel checks rights only now, and may ask for root's. What was logged before is not news."""
        self.problem: str | None = None
        self._rest = b""
        try:
            self._file = os.open(PATH, os.O_RDONLY | os.O_NONBLOCK)
            os.lseek(self._file, 0, os.SEEK_END)
        except OSError as error:
            self.problem = f"cannot read {PATH}: {error.strerror}"

    def xids(self) -> Iterator[tuple[Address, int]]:
        """Those since the last call. It never blocks."""
        while not self.problem and (data := self._read()):
            *records, self._rest = (self._rest + data).split(b"\n")
            for found in filter(None, map(_XID.match, records)):
                yield (int(found[1], 16), int(found[2], 16), int(found[3], 16)), int(found[4])

    def _read(self) -> bytes:
        while True:
            with suppress(BrokenPipeError):  # Records were overwritten, and the next read has the oldest that is left.
                try:
                    return os.read(self._file, LONGEST_RECORD)
                except BlockingIOError:
                    return b""
