"""The server's archives: <folder>/<user's hash>/<digest>.

Each user has their own, so nobody can run another's files or learn that they exist. An archive's modification time
is when it was last needed. Jobs have hard links to archives, which outlive the originals and count toward no limit:

    untrimmed/<job id>    from the job's start until its unchanged files have been deleted from its copy
    trimmed/<job id>      from then on, so that those files can be restored if the job is resubmitted
"""

import hashlib
import os
import secrets
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from fairgpu.errors import BadInput, NotFound
from fairgpu.snapshots import archive
from fairgpu.units import format_size

MAX_PER_USER = 5 << 30
LEAST = 256 << 10  # A smaller archive counts as this much, which limits the number of archives too.
# An unused archive is kept for this many seconds. That covers the time from upload to submission, and a failed job
# that is queued again once the failure is blamed on its node.
LINGER = 15 * 60
_UNTRIMMED, _TRIMMED = "untrimmed", "trimmed"


class SnapshotStore:
    """The archives of all users. Any thread may call its methods."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._arriving: Counter[str] = Counter()  # These are the bytes that each user is uploading now.

    def path(self, user: str, digest: str) -> Path:
        return self._folder / hashlib.sha256(user.encode(errors="surrogateescape")).hexdigest()[:32] / digest

    def hold(self, user: str, digest: str) -> int:
        """Put off the archive's deletion, and return its size."""
        path = self.path(user, digest)
        with self._lock:
            try:
                os.utime(path)
                return path.stat().st_size
            except FileNotFoundError:
                raise _missing(digest) from None

    def open(self, user: str, digest: str) -> IO[bytes]:
        try:
            return self.path(user, digest).open("rb")
        except FileNotFoundError:
            raise _missing(digest) from None

    def open_for(self, user: str, digest: str, job: int, first_job: int) -> IO[bytes]:
        """Open the archive for a job that is about to start in the folders of `first_job`, and link it to that job."""
        try:
            file = self.open(user, digest)
        except NotFound:
            if not (kept := self._folder / _TRIMMED / str(first_job)).exists():
                raise
            file = kept.open("rb")
        with suppress(OSError):  # Without a link, the job's copy is simply never trimmed.
            _link(Path(file.name), self._folder / _UNTRIMMED / str(job))
        return file

    def untrimmed(self) -> set[int]:
        return {int(path.name) for path in self._folder.glob(f"{_UNTRIMMED}/*") if path.name.isdecimal()}

    def open_untrimmed(self, job: int) -> IO[bytes]:
        return (self._folder / _UNTRIMMED / str(job)).open("rb")

    def keep_for(self, first_job: int, job: int) -> None:
        """Keep the job's archive until `first_job` is pruned."""
        if not (kept := self._folder / _TRIMMED / str(first_job)).exists() or first_job == job:
            _link(self._folder / _UNTRIMMED / str(job), kept)
            for folder in kept.parents[:2]:
                _sync(folder)

    def done_with(self, job: int, *, pruned: bool = False) -> None:
        for folder in (_UNTRIMMED, _TRIMMED) if pruned else (_UNTRIMMED,):
            (self._folder / folder / str(job)).unlink(missing_ok=True)

    @contextmanager
    def draft(self, user: str, size: int) -> Iterator[IO[bytes]]:
        """Open a file for an upload of `size` bytes. It is deleted at the end, unless it was passed to `keep`."""
        path = self.path(user, f"draft.{secrets.token_hex(8)}")
        with self._room(user, max(size, LEAST)):
            for folder in (self._folder, path.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = path.open("x+b")
            try:
                yield file
            finally:
                with suppress(OSError):  # `keep` has already flushed what matters.
                    file.close()
                with suppress(OSError):
                    path.unlink()

    def keep(self, draft: IO[bytes], digest: str) -> None:
        """Check an upload and store it durably."""
        draft.seek(0)
        if archive.check(draft) != digest:
            raise BadInput("the snapshot does not match its digest: send it again")
        os.fsync(draft.fileno())
        path = Path(draft.name)
        path.rename(path.with_name(digest))
        for folder in path.parents[:3]:
            _sync(folder)

    def sweep(self, in_use: Iterable[tuple[str, str]]) -> None:
        """Delete what no unfinished job has used, and nobody has asked for, for a while."""
        used = {self.path(user, digest) for user, digest in in_use}
        for path in self._folder.glob("[0-9a-f]" * 32 + "/*"):
            with self._lock, suppress(FileNotFoundError):
                if path in used:
                    os.utime(path)
                elif path.stat().st_mtime < time.time() - LINGER:
                    path.unlink()

    @contextmanager
    def _room(self, user: str, size: int) -> Iterator[None]:
        with self._lock:
            kept = self.path(user, "any").parent.glob("[0-9a-f]" * 64)
            if sum(max(path.stat().st_size, LEAST) for path in kept) + self._arriving[user] + size > MAX_PER_USER:
                raise BadInput(
                    f"your snapshots would pass the limit of {format_size(MAX_PER_USER)} for one user. Each is "
                    f"deleted {LINGER // 60} minutes after its last job ends: wait, or cancel jobs that you do not need"
                )
            self._arriving[user] += size
        try:
            yield
        finally:
            with self._lock:
                self._arriving[user] -= size


def _missing(digest: str) -> NotFound:
    return NotFound(f"you have no snapshot {digest[:12]} here: submit again with --snapshot")


def _link(archive: Path, link: Path) -> None:
    link.parent.mkdir(mode=0o700, exist_ok=True)
    if not (link.exists() and link.samefile(archive)):
        link.unlink(missing_ok=True)
        link.hardlink_to(archive)


def _sync(folder: Path) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
