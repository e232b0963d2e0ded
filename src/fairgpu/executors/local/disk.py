"""Pauses scheduling while the state folder is away, or its disk takes no more.

Otherwise each queued job in turn would fail to start, and running ones would be preempted with nowhere to save.
"""

import errno
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from fairgpu.executors.base import Observation, Paused
from fairgpu.executors.local.layout import ID
from fairgpu.executors.local.presence import Presence

LOOK_EVERY = 1.0  # seconds
MIN_BYTES, MIN_FILES = 4 << 20, 100
PROBE = 256 << 10
_FAULTS = {errno.ENOSPC: "is full", errno.EDQUOT: "is over its quota", errno.EROFS: "is read-only", errno.EIO: "fails"}


class Disk:
    def __init__(self, home: Path, others: Sequence[Path], report: Callable[[Observation], None]) -> None:
        """`others` are folders that may be on disks of their own, and in which the server may not write."""
        self._home, self._others, self._report = home, others, report
        self._trouble: str | None = None
        self.presence = Presence(home / ID, f"the state folder {home}")

    def trouble(self, *, suspect: bool = False) -> str | None:
        """Why no attempt can start now. Only a write reveals a quota, and it is tried only on suspicion."""
        full = next(filter(_is_full, (self._home, *self._others)), None)
        found = self.presence.trouble() or (f"the disk of {full} is full" if full else None)
        if not found and (suspect or self._trouble):
            found = _refusal(self._home)
        if found != self._trouble:
            self._trouble = found
            self._report(Paused(found))
        return found


def _is_full(folder: Path) -> bool:
    with suppress(OSError):
        disk = os.statvfs(folder)  # a total of 0 means that the file system keeps no such count
        no_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < MIN_BYTES
        return no_bytes or (disk.f_files > 0 and disk.f_favail < MIN_FILES)
    return False


def _refusal(folder: Path) -> str | None:
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(PROBE))  # zeros take no room on a disk that compresses
    except OSError as error:
        if error.errno in _FAULTS:
            return f"the disk of {folder} {_FAULTS[error.errno]}"
    return None
