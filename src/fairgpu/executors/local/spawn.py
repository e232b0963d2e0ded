"""Start a supervisor, handing it open files for all that must not wait for its interpreter to load."""

import errno
import marshal
import os
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from fairgpu.executors.base import Launch
from fairgpu.executors.environment import job_environment
from fairgpu.executors.local.setup import command_and_setup
from fairgpu.executors.local.supervision import records

SUPERVISOR = Path(__file__).with_name("supervisor.py")
PORTS = range(20000, 29000)  # below PyTorch's default of 29500, and below the ports of outgoing connections


def spawn_supervisor(launch: Launch, stop_signal: int, folder: Path, checkpoints: Path, lock: int) -> None:
    checkpoints.mkdir(mode=0o700, exist_ok=True)
    with ExitStack() as ours:
        lease = ours.enter_context(socket.socket(socket.AF_UNIX))
        port = _lease_port(lease, launch.id.job)
        # The orders hold the submitter's environment, so their file has no name and lasts only until it is read.
        orders = ours.enter_context(tempfile.TemporaryFile(dir=folder))
        orders.write(_orders(launch, stop_signal, folder, checkpoints, port))
        orders.seek(0)
        stops, news = (_open_fifo(folder / name, ours) for name in (records.STOP, records.NEWS))
        handed = (orders.fileno(), lock, lease.fileno())
        supervisor = subprocess.Popen(
            [sys.executable, "-I", "-S", SUPERVISOR, *map(str, handed)],
            stdin=stops,
            stdout=news,
            stderr=news,
            pass_fds=handed,
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
            start_new_session=True,
        )
    threading.Thread(target=supervisor.wait, name="reaper", daemon=True).start()


def _orders(launch: Launch, stop_signal: int, folder: Path, checkpoints: Path, port: int) -> bytes:
    cwd = launch.cwd or str(checkpoints)
    env = job_environment(
        launch,
        rank=0,
        master_addr="127.0.0.1",
        master_port=port,
        checkpoint_dir=str(checkpoints),
        notice_file=str(folder / records.NOTICE),
    )
    env |= {"CUDA_VISIBLE_DEVICES": ",".join(str(gpu) for gpus in launch.slots.values() for gpu in gpus), "PWD": cwd}
    command, setup = command_and_setup(launch, folder, cwd)
    environ = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    return marshal.dumps((command, os.fsencode(cwd), environ, setup, launch.grace, stop_signal))


def _open_fifo(path: Path, stack: ExitStack) -> int:
    path.unlink(missing_ok=True)
    os.mkfifo(path, 0o600)
    fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)  # holding both ends, the supervisor never notices a server leave
    stack.callback(os.close, fd)
    return fd


def _lease_port(lease: socket.socket, seed: int) -> int:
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
