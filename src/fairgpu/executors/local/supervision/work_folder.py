"""The copy of a snapshot in which a job runs. What the job left untouched is deleted once it has ended.

    files/      the copy, as ../../unpack.sh makes it
    unpacked    an empty file, whose time is that of the unpacking
    attempt     JOB.ATTEMPT of the last to start here, since a resubmitted job takes the folder over
    python/     ../sitecustomize.py, and the name of the folder of which the snapshot was taken
    trimmed     the names of the deleted files, each followed by NUL

All of this runs with the rights of the job's owner, and under a lock on the folder.
"""

from __future__ import annotations

import fcntl
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from tarfile import TarInfo

_PIECE = 1 << 20
_TICK = 0.01  # File times may stand still for this many seconds.


def take_over(work: bytes, attempt: bytes, archive: int) -> None:
    """Restore any trimmed files, and record this attempt, so that an earlier job's end does not trim them again."""
    with _locked(work):
        with open(work + b"/attempt", "wb") as file:
            file.write(attempt)
        if names := _trimmed(work):
            for name, entry, content in _entries(archive):
                if name in names and not os.path.lexists(path := work + b"/files/" + name):
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    _write(path, content.read(), entry.mode, draft=work + b"/draft")
            os.unlink(work + b"/trimmed")
        if names or not os.path.exists(work + b"/unpacked"):
            open(work + b"/unpacked", "wb").close()
            time.sleep(_TICK)


def redirect_imports(work: bytes, origin: bytes, sitecustomize: bytes) -> None:
    with _locked(work):
        os.makedirs(work + b"/python", exist_ok=True)
        for name, data in ((b"/python/origin", origin), (b"/python/sitecustomize.py", sitecustomize)):
            if not os.path.exists(work + name):
                _write(work + name, data, 0o600, work + b"/draft")


def trim(work: bytes, attempt: bytes, archive: int) -> None:
    """Delete the files that are as they were unpacked, unless a later attempt has started here."""
    if not os.path.exists(work + b"/unpacked"):
        return
    with _locked(work):
        with open(work + b"/attempt", "rb") as file:
            if _order(file.read()) > _order(attempt):
                return
        root = os.path.realpath(work) + b"/files/"
        untouched = _untouched(root, os.stat(work + b"/unpacked").st_mtime_ns)
        # A file's times do not show that its folder was renamed, so its content is compared too.
        names = {
            name for name, _, data in _entries(archive) if root + name in untouched and _has_content(root + name, data)
        }
        _write(work + b"/trimmed", b"".join(name + b"\0" for name in names | _trimmed(work)), 0o600, work + b"/draft")
        for name in names:
            with suppress(OSError):  # The job made the folder read-only, or the folder is not empty.
                os.unlink(root + name)
                while name := os.path.dirname(name):
                    os.rmdir(root + name)


def _order(attempt: bytes) -> list[int]:
    return [int(number) for number in attempt.split(b".")]


def _untouched(root: bytes, since: int) -> set[bytes]:
    """The files that have not changed since unpacking. The target of a link that the job made counts as changed."""
    paths = (os.path.join(folder, name) for folder, inner, names in os.walk(root) for name in inner + names)
    found = {path: os.lstat(path) for path in paths}
    old = {path for path, seen in found.items() if seen.st_ctime_ns <= since}
    targets = (os.path.realpath(path) + b"/" for path in found.keys() - old if stat.S_ISLNK(found[path].st_mode))
    linked = tuple(target for target in targets if target.startswith(root))
    return {path for path in old if stat.S_ISREG(found[path].st_mode) and not (path + b"/").startswith(linked)}


@contextmanager
def _locked(work: bytes) -> Iterator[None]:
    folder = os.open(work, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def _trimmed(work: bytes) -> set[bytes]:
    with suppress(FileNotFoundError), open(work + b"/trimmed", "rb") as file:
        return set(file.read().split(b"\0")[:-1])
    return set()


def _entries(archive: int) -> Iterator[tuple[bytes, TarInfo, IO[bytes]]]:
    """The plain files of the snapshot."""
    import tarfile

    try:
        with (
            open(archive, "rb", closefd=False) as file,
            tarfile.open(fileobj=file, mode="r|gz", encoding="latin-1") as tar,
        ):
            for entry in tar:
                if entry.isreg() and (content := tar.extractfile(entry)):
                    yield entry.name.encode("latin-1"), entry, content
    except tarfile.TarError:
        raise OSError(0, "the snapshot is no longer on the server") from None


def _has_content(path: bytes, content: IO[bytes]) -> bool:
    with open(path, "rb") as file:
        while (piece := file.read(_PIECE)) == content.read(_PIECE):
            if not piece:
                return True
    return False


def _write(path: bytes, data: bytes, mode: int, draft: bytes) -> None:
    """Write a file whole or not at all, even across a power cut."""
    with suppress(FileNotFoundError):
        os.unlink(draft)
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.rename(draft, path)
