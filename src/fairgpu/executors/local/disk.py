"""Pause scheduling while the state folder is missing, or its disk cannot be written.

Otherwise each queued job in turn would fail to start, and running ones would be preempted with nowhere to save.
"""

import errno
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from fairgpu.executors.base import Observation, Paused
from fairgpu.executors.local.state_folder import ID

CHECK_EVERY = 1.0  # This is in seconds.
MIN_BYTES, MIN_FILES = 4 << 20, 100
PROBE = 256 << 10
_FAULTS = {errno.ENOSPC: "is full", errno.EDQUOT: "is over its quota", errno.EROFS: "is read-only", errno.EIO: "fails"}


class Disk:
    def __init__(self, home: Path, others: Sequence[Path], report: Callable[[Observation], None]) -> None:
        """`others` are checked for free space too. They may be on other disks, and closed to the server."""
        self._home, self._others, self._report = home, others, report
        self._trouble: str | None = None
        self.state_folder = PathGuard(home / ID, f"the state folder {home}")

    def trouble(self, *, suspect: bool = False) -> str | None:
        """Why no attempt can start now. Only a write reveals a full quota, so one is tried if `suspect` is set."""
        full = next(filter(_is_full, (self._home, *self._others)), None)
        found = self.state_folder.trouble() or (f"the disk of {full} is full" if full else None)
        if not found and (suspect or self._trouble):
            found = _try_write(self._home)
        if found != self._trouble:
            self._trouble = found
            self._report(Paused(found))
        return found


def _is_full(folder: Path) -> bool:
    with suppress(OSError):
        disk = os.statvfs(folder)  # A total of 0 means that the file system keeps no such count.
        no_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < MIN_BYTES
        return no_bytes or (disk.f_files > 0 and disk.f_favail < MIN_FILES)
    return False


def _try_write(folder: Path) -> str | None:
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(PROBE))  # Zeros would take no room on a disk that compresses.
    except OSError as error:
        if error.errno in _FAULTS:
            return f"the disk of {folder} {_FAULTS[error.errno]}"
    return None


class PathGuard:
    """Notices when a folder or file that the server opened is no longer at its path."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = os.fsencode(path), name
        self._pin = os.open(path, os.O_PATH)  # While it is open, no other file can get its inode number.
        self._identity = os.fstat(self._pin)

    def trouble(self) -> str | None:
        """What happened to the file, or None if it is in place, or is back."""
        try:
            found = os.stat(self._path)  # noqa: PTH116 (every request and every step checks several)
        except OSError:
            return f"{self._name} is missing"
        return None if os.path.samestat(found, self._identity) else f"{self._name} has been replaced"

    def close(self) -> None:
        os.close(self._pin)
