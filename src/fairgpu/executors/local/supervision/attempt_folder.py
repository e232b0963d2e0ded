"""Keep an attempt's folder true while the job runs.

If the folder is deleted it is made again, so that the job can still be stopped and keeps its exit status. A heartbeat
in the claim records when the attempt was last alive, so that after a power cut it is charged only until then.
"""

import _thread
import fcntl
import os
import time
from contextlib import suppress

from . import owner, records

CHECK_EVERY, HEARTBEAT_EVERY = 1.0, 10.0  # These are seconds.


class Folder:
    def __init__(self, lock: int, path: bytes, id_file: bytes, state_id: bytes) -> None:
        """If `id_file` no longer holds `state_id`, another state folder has taken our path, and is left alone."""
        self._lock, self._path, self._id_file, self._state_id = lock, path, id_file, state_id

    def restore(self, claim: int) -> bool:
        """Make the folder again if need be, and return whether that was done. A failure is retried at the next call."""
        with suppress(OSError):
            if not self._is_whole(claim) and _content(self._id_file) == self._state_id:
                self._enter()
                for name, ours in ((records.STOP, (0,)), (records.UPDATES, (1, 2))):
                    with suppress(FileExistsError):
                        os.mkfifo(name, 0o600)
                    _replace(ours, os.open(name, os.O_RDWR | os.O_NONBLOCK))
                text = _content(b"/proc/self/fd/%d" % claim)
                with open(records.create(records.CLAIM, os.O_TRUNC), "wb", buffering=0) as copy:
                    copy.write(text)
                    _replace((claim,), os.dup(copy.fileno()))
                return True
        return False

    def _is_whole(self, claim: int) -> bool:
        with suppress(FileNotFoundError):
            return all(
                os.path.samestat(os.stat(b"%s/%s" % (self._path, name.encode())), os.fstat(fd))
                for name, fd in ((records.CLAIM, claim), (records.STOP, 0), (records.UPDATES, 1))
            )
        return False

    def _enter(self) -> None:
        for folder in (os.path.dirname(self._path), self._path):
            with suppress(FileExistsError):
                os.mkdir(folder, 0o700)
            if owner.is_not_the_server():
                os.chmod(folder, 0o711)  # The job must see its notice.
        if not os.path.samestat(os.stat(self._path), os.fstat(self._lock)):
            _replace((self._lock,), os.open(self._path, os.O_RDONLY | os.O_DIRECTORY))
        fcntl.flock(self._lock, fcntl.LOCK_EX)  # A server holds this lock only for a moment.
        os.fchdir(self._lock)


def _content(path: bytes) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _replace(ours: tuple[int, ...], new: int) -> None:
    for fd in ours:
        os.dup2(new, fd, inheritable=os.get_inheritable(fd))
    os.close(new)


def heartbeat_line() -> bytes:
    """The claim's first line. It has a fixed length and is overwritten in place, which works on a full disk."""
    return records.encode({"alive": records.stamp().ljust(90)})


def start_heartbeat(claim: int) -> None:
    """The heartbeat has a thread of its own, since a busy disk may take minutes over a sync."""
    with suppress(RuntimeError):  # If the machine has no thread to spare, the job runs without a heartbeat.
        _thread.start_new_thread(_beat, (claim,))


def _beat(claim: int) -> None:
    while True:
        time.sleep(HEARTBEAT_EVERY)
        with suppress(OSError):
            os.pwrite(claim, heartbeat_line(), 0)
            os.fdatasync(claim)
