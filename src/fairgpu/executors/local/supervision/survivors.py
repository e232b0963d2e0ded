"""Find and kill the processes of an attempt whose supervisor died, and which have gone to other parents."""

import os
import signal
import time
from contextlib import suppress

from . import owner, processes, records, scope
from .processes import Process


def kill_all(notice_file: bytes, claim: records.Record, just_died: bool) -> bool:
    """Say whether the attempt lasted until now."""
    survivors, pause, lasted = _Survivors(notice_file, claim, just_died), 0.005, just_died
    with owner.rights():
        while survivors.kill():
            time.sleep(pause)
            pause, lasted = min(2 * pause, 2.0), True
    return lasted


class _Survivors:
    def __init__(self, notice_file: bytes, claim: records.Record, just_died: bool) -> None:
        self._variable = b"FAIRGPU_NOTICE_FILE=" + notice_file
        self._output = claim.get("output")
        self._cgroup = claim.get("cgroup")
        self._session = int(claim.get("session", -1))
        # A session is named by a pid. If it emptied long ago, a stranger may have that number by now.
        self._session_is_ours = just_died
        # A dying process loses its marks before it lets go of its GPU, so remember whom we killed.
        self._killed: set[tuple[int, int]] = set()

    def kill(self) -> bool:
        """Send SIGKILL to each of them, and say whether there were any."""
        table = [process for process in processes.scan() if process.pid != os.getpid()]
        found = [process for process in table if process.identity in self._killed or self._is_marked(process)]
        self._session_is_ours |= any(process.session == self._session for process in found)
        if self._session_is_ours:
            found += [process for process in table if process.session == self._session]
        found += processes.descendants(table, [process.pid for process in found])
        self._session_is_ours = any(process.session == self._session for process in found)
        for process in found:
            self._killed.add(process.identity)
            process.send(signal.SIGKILL)
        return bool(found)

    def _is_marked(self, process: Process) -> bool:
        with suppress(OSError):
            if self._cgroup and scope.cgroup(process.pid) == self._cgroup:
                return True
        if self._output and self._output in (process.link("fd/1"), process.link("fd/2")):
            return True
        with suppress(OSError), open(f"/proc/{process.pid}/environ", "rb") as environ:  # noqa: PTH123
            return self._variable in environ.read().split(b"\0")
        return False
