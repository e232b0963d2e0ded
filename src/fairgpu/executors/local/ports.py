"""This machine's TCP ports: a free MASTER_PORT for each attempt, and which listening ports are a job's own."""

import errno
import os
import socket
import struct
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import NamedTuple

from fairgpu.executors.local.supervision import processes

PORTS = range(20000, 29000)  # These are below PyTorch's default of 29500, and below those of outgoing connections.
LISTENING = "0A"


class Listener(NamedTuple):
    host: IPv4Address | IPv6Address
    port: int
    uid: int
    inode: int

    @property
    def address(self) -> str:
        """Where to connect."""
        return ("127.0.0.1" if self.host.version == 4 else "::1") if self.host.is_unspecified else str(self.host)


def all_listeners() -> list[Listener]:
    found = []
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError):
            for row in map(str.split, Path("/proc/net", table).read_text().splitlines()):
                if row[3] == LISTENING:
                    host, port = row[1].split(":")
                    words = [int(host[at : at + 8], 16) for at in range(0, len(host), 8)]
                    address = ip_address(struct.pack(f"{len(words)}I", *words))
                    found.append(Listener(address, int(port, 16), int(row[7]), int(row[9])))
    return found


def of_job(listeners: list[Listener], supervisor: int, owner_uid: int | None) -> list[Listener]:
    """The job's own listeners. A server that may not inspect the owner's processes takes all of the owner's."""
    if owner_uid not in (None, os.geteuid()) and not os.access(f"/proc/{supervisor}/fd", os.R_OK):
        return [listener for listener in listeners if listener.uid == owner_uid]
    held = set()
    for process in processes.descendants(processes.scan(), [supervisor]):
        with suppress(OSError):
            held |= {process.link(f"fd/{fd.name}") for fd in Path(f"/proc/{process.pid}/fd").iterdir()}
    return [listener for listener in listeners if f"socket:[{listener.inode}]" in held]


def lease_port(lease: socket.socket, seed: int) -> int:
    """A free port that no other attempt on this host gets while `lease` is open, whichever server starts it."""
    for step in range(len(PORTS)):
        port = PORTS[(seed + step) % len(PORTS)]
        try:
            with socket.socket() as probe:
                probe.bind(("", port))
            lease.bind(f"\0fairgpu-port-{port}")
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            return port
    raise OSError(errno.EADDRINUSE, f"No port from {PORTS[0]} to {PORTS[-1]} is free for MASTER_PORT")
