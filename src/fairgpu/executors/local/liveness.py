"""Show that a supervisor is alive, even if the state folder is deleted under it.

Each supervisor holds a listening socket in the abstract namespace, which lasts exactly as long as it does. The socket's
name encodes the state folder's path, the attempt and its GPUs. Servers with other state folders ignore it.
"""

import errno
import hashlib
import os
import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fairgpu.executors.base import AttemptId, Launch
from fairgpu.executors.local.state_folder import state_id
from fairgpu.executors.local.terminal_relay import peer_uid


class Orphan(NamedTuple):
    """An attempt that still runs, though another state folder has taken the place of its own."""

    id: AttemptId
    gpus: int  # This has one bit for each GPU's index.
    connection: socket.socket  # It becomes readable when the attempt ends.


class LivenessSockets:
    def __init__(self, home: Path) -> None:
        self._prefix = f"fairgpu-job-{_digest(str(home.resolve()))}"
        self._secret = state_id(home)  # This keeps other accounts from guessing a name and taking it first.

    def listen(self, listener: socket.socket, launch: Launch) -> None:
        listener.bind(self._name(launch))
        listener.listen(socket.SOMAXCONN)

    def is_alive(self, launch: Launch) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            try:
                probe.bind(self._name(launch))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                return True
        return False

    def orphans(self) -> list[Orphan]:
        found, listing = [], ""
        with suppress(FileNotFoundError):
            listing = Path("/proc/net/unix").read_text(errors="replace")
        pattern = rf"@({self._prefix}-([0-9]{{1,15}})\.([0-9]+)-([0-9a-f]+)-(-1|[0-9a-f]+))$"
        for name, job, number, token, gpus in sorted(set(re.findall(pattern, listing, re.MULTILINE))):
            id = AttemptId(int(job), int(number))
            if token != self._token(id) and (connection := _connect(name)):
                found.append(Orphan(id, int(gpus, 16), connection))
        return found

    def _name(self, launch: Launch) -> str:
        bits = sum(1 << gpu for gpus in launch.slots.values() for gpu in gpus)
        gpus = "-1" if bits >> 128 else f"{bits:x}"  # More would not fit in a name, so it claims every GPU.
        return f"\0{self._prefix}-{launch.id.job}.{launch.id.number}-{self._token(launch.id)}-{gpus}"

    def _token(self, id: AttemptId) -> str:
        return _digest(f"{self._secret!r} {id.job}.{id.number}")


def _connect(name: str) -> socket.socket | None:
    """Anyone can bind any name, so only a socket of the server's own account counts."""
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    if connection.connect_ex(f"\0{name}") == 0 and peer_uid(connection) == os.geteuid():
        return connection
    connection.close()
    return None


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
