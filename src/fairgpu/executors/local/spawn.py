"""Hand a supervisor's orders to the launcher, with the open files that it needs."""

import errno
import marshal
import os
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

from fairgpu.executors.local.confinement import Holding
from fairgpu.executors.local.launching import Launcher
from fairgpu.executors.local.orders import Orders
from fairgpu.executors.local.supervision import records

PORTS = range(20000, 29000)  # below PyTorch's default of 29500, and below the ports of outgoing connections


def spawn(launcher: Launcher, user: str, orders: Orders, folder: Path, *held: int) -> int:
    """Returns the file on which the supervisor's news comes. The first that it holds is the folder's lock."""
    with ExitStack() as ours:
        stops, news = (_open_fifo(folder / name, ours) for name in (records.STOP, records.NEWS))
        holding = Holding(*orders["holding"]) if "holding" in orders else None
        launcher.order(user, (stops, news, _in_memory(orders, ours), *held), holding)
        return os.open(folder / records.NEWS, os.O_RDONLY | os.O_NONBLOCK)


def spawn_helper(launcher: Launcher, user: str, orders: Orders, *held: int) -> int:
    """For orders that belong to no attempt. Returns a pipe that has their output."""
    output, theirs = os.pipe()
    with ExitStack() as ours:
        ours.callback(os.close, theirs)
        try:
            no_stops, no_folder = _open(os.devnull, os.O_RDONLY, ours), _open("/", os.O_RDONLY, ours)
            launcher.order(user, (no_stops, theirs, _in_memory(orders, ours), no_folder, *held))
        except OSError:
            os.close(output)
            raise
    return output


def _in_memory(orders: Orders, stack: ExitStack) -> int:
    """Orders hold the submitter's environment, so they are never on a disk."""
    file = stack.enter_context(os.fdopen(os.memfd_create("orders"), "wb"))
    file.write(marshal.dumps(orders))
    file.flush()
    return file.fileno()


def _open_fifo(path: Path, stack: ExitStack) -> int:
    with suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    # Holding both ends, the supervisor never notices a server leave.
    return _open(path, os.O_RDWR | os.O_NONBLOCK, stack)


def _open(path: Path | str, flags: int, stack: ExitStack) -> int:
    fd = os.open(path, flags)
    stack.callback(os.close, fd)
    return fd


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
