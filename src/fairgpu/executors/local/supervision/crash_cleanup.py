"""Find and kill the processes of an attempt whose supervisor died, which are by now children of other processes."""

import os
import signal
import time
from contextlib import suppress

from . import owner, processes, systemd_scope
from .processes import Process
from .requests import CleanUp


def kill_all(request: CleanUp) -> None:
    leftovers, pause = _Leftovers(request), 0.005
    with owner.rights():
        while leftovers.kill():
            time.sleep(pause)
            pause = min(2 * pause, 2.0)


class _Leftovers:
    def __init__(self, request: CleanUp) -> None:
        self._variable = b"FAIRGPU_NOTICE_FILE=" + request.notice_file
        self._output = request.claim.get("output")
        self._cgroup = request.claim.get("cgroup")
        self._session = int(request.claim.get("session", -1))
        # A session's id is a pid. If the session emptied long ago, an unrelated process may have that number by now.
        self._session_is_ours = request.just_died
        # A dying process loses its files and environment before it frees its GPU, so remember which were killed.
        self._killed: set[tuple[int, int]] = set()

    def kill(self) -> bool:
        """Send SIGKILL to each of them, and say whether there were any."""
        table = [process for process in processes.scan() if process.pid != os.getpid()]
        found = [process for process in table if process.identity in self._killed or self._belongs_to_job(process)]
        self._session_is_ours |= any(process.session == self._session for process in found)
        if self._session_is_ours:
            found += [process for process in table if process.session == self._session]
        found += processes.descendants(table, [process.pid for process in found])
        self._session_is_ours = any(process.session == self._session for process in found)
        for process in found:
            self._killed.add(process.identity)
            process.send(signal.SIGKILL)
        return bool(found)

    def _belongs_to_job(self, process: Process) -> bool:
        with suppress(OSError):
            if self._cgroup and systemd_scope.cgroup(process.pid) == self._cgroup:
                return True
        if self._output and self._output in (process.link("fd/1"), process.link("fd/2")):
            return True
        with suppress(OSError), open(f"/proc/{process.pid}/environ", "rb") as environ:
            return self._variable in environ.read().split(b"\0")
        return False
