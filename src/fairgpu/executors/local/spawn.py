"""Write a supervisor's orders, and hand them to the launcher with the open files that it needs."""

import errno
import marshal
import os
import re
import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from fairgpu.executors.base import Launch
from fairgpu.executors.environment import job_environment
from fairgpu.executors.local.launching import Launcher
from fairgpu.executors.local.setup import command_and_setup, work_folder
from fairgpu.executors.local.supervision import records

PORTS = range(20000, 29000)  # below PyTorch's default of 29500, and below the ports of outgoing connections

Orders = dict[str, Any]  # as supervision/lifecycle.py reads them


def spawn(launcher: Launcher, user: str, orders: Orders, folder: Path, *held: int) -> int:
    """Returns the file on which the supervisor's news comes. The first that it holds is the folder's lock."""
    with ExitStack() as ours:
        # The orders hold the submitter's environment, so they are never on a disk.
        file = ours.enter_context(os.fdopen(os.memfd_create("orders"), "wb"))
        file.write(marshal.dumps(orders))
        file.flush()
        stops, news = (_open_fifo(folder / name, ours) for name in (records.STOP, records.NEWS))
        launcher.order(user, (stops, news, file.fileno(), *held))
        return os.open(folder / records.NEWS, os.O_RDONLY | os.O_NONBLOCK)


def to_run(launch: Launch, stop_signal: int, folder: Path, own_folder: Path, port: int) -> Orders:
    checkpoints = own_folder / "checkpoints" / str(launch.id.job)
    origin = launch.cwd or str(checkpoints)
    cwd = str(work_folder(own_folder, str(launch.id.job))) if launch.snapshot else origin
    env = job_environment(
        launch,
        rank=0,
        folder=cwd,
        master_addr="127.0.0.1",
        master_port=port,
        checkpoint_dir=str(checkpoints),
        notice_file=str(folder / records.NOTICE),
    )
    env |= {"CUDA_VISIBLE_DEVICES": ",".join(str(gpu) for gpus in launch.slots.values() for gpu in gpus), "PWD": cwd}
    command, setup = command_and_setup(launch, own_folder / "attempts" / folder.name, origin, cwd)
    if re.fullmatch("[0-7]{1,4}", umask := env.pop("FAIRGPU_UMASK", "")):
        setup["umask"] = umask.encode()
    return {
        "command": command,
        "setup": setup,
        "cwd": os.fsencode(cwd),
        "env": {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
        "grace": launch.grace,
        "signal": stop_signal,
    }


def to_bury(folder: Path, claim: records.Record, just_died: bool, message: str) -> Orders:
    return {"bury": (os.fsencode(folder / records.NOTICE), claim, just_died), "message": message}


def _open_fifo(path: Path, stack: ExitStack) -> int:
    with suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)  # holding both ends, the supervisor never notices a server leave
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
