"""What every check is given, an Installation, and what it yields, Verdicts."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from fairgpu import wire
from fairgpu.client import Client
from fairgpu.client import slurm as slurm_calls
from fairgpu.client.address import SYSTEM_HOME, Local, locate, pid_and_uid
from fairgpu.client.transport import Transport
from fairgpu.errors import FairgpuError
from fairgpu.executors.local.launcher_client import USERS
from fairgpu.executors.slurm.reading import read_cluster
from fairgpu.executors.slurm.records import Cluster


class Installation:
    """The server that this user's commands would reach, and how it was started."""

    def __init__(self, multi_user: bool, config: Path | None, kubeconfig: Path | None, slurm: bool = False) -> None:
        self.home: Path | None = None  # This is None if the server is on another machine.
        self.client: Client | None = None  # This and `info` are None unless the server answered.
        self.info: wire.Info | None = None
        self.governing: wire.Slurm | None = None
        self.error: FairgpuError | None = None
        self.pid = 0  # This is the server's pid, if it is known.
        self.uid = -1
        try:
            self._ask(Local(SYSTEM_HOME) if multi_user and not os.environ.get("FAIRGPU_HOME") else None)
        except FairgpuError as error:
            self.error = error
        # The flags ask for a check before the first start, so that a missing server is then no fault.
        self.is_unstarted = bool((slurm or multi_user) and self.error and self.home and _is_unused(self.home))
        self.arguments = command_line(self.pid)
        self.config = config or self._file_option("--config")
        # A kubeconfig can name a program to run, so another account's choice is not taken over.
        self.kubeconfig = kubeconfig or (self._file_option("--kubeconfig") if self.uid == os.geteuid() else None)
        in_a_pod = self.home and self.config and os.environ.get("KUBERNETES_SERVICE_HOST")
        self.on_kubernetes = bool(self.kubeconfig or self._file_option("--kubeconfig") or in_a_pod)
        marked = self.home is not None and os.path.lexists(self.home / USERS)
        self.multi_user = multi_user or (self.info["multi_user"] if self.info else marked)
        followed = self.governing and self.governing["cluster"]
        self.on_slurm = bool(slurm or followed or (not self.info and not self.multi_user and _has_slurm()))
        self.runs_jobs_here = bool(self.home) and not self.on_kubernetes and not self.on_slurm

    @cached_property
    def slurm(self) -> Cluster | FairgpuError | None:
        try:
            return read_cluster() if self.on_slurm else None
        except FairgpuError as error:
            return error

    def _ask(self, chosen: Local | None) -> None:
        address = chosen or locate(None, None, None)
        self.address = address.name
        if isinstance(address, Local):
            self.home = Path(address.home)
            with address.connect(10) as connection:
                self.pid, self.uid = pid_and_uid(connection)
        client = Client(home=self.home)
        self.asked_at = time.time()
        self.info, self.client = client.info(), client
        self.answered_at = time.time()
        with suppress(FairgpuError):  # The check of versions tells of a server that is too old for this.
            self.governing = slurm_calls.status(Transport(address))

    def option(self, name: str) -> str | None:
        words = [part for word in self.arguments for part in word.split("=", 1)]
        return words[words.index(name) + 1] if name in words[:-1] else None

    def _file_option(self, name: str) -> Path | None:
        if (value := self.option(name)) is None:
            return None
        folder = Path(f"/proc/{self.pid}/cwd")
        with suppress(OSError):
            folder = folder.readlink()
        return folder / value


def _is_unused(home: Path) -> bool:
    try:
        return not any(home.iterdir())
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _has_slurm() -> bool:
    places = os.environ.get("SLURM_CONF", ""), "/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"
    return any(map(os.path.exists, places))


def command_line(pid: int) -> list[str]:
    try:
        return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
    except OSError:
        return []


Status = Literal["ok", "warning", "problem", "skipped"]


class Verdict(NamedTuple):
    status: Status
    message: str
    remedy: str | None = None


Verdicts = Iterator[Verdict]  # A check that does not apply yields none.


def ok(message: str) -> Verdict:
    return Verdict("ok", message)


def skipped(message: str) -> Verdict:
    return Verdict("skipped", message)


def warning(message: str, remedy: str) -> Verdict:
    return Verdict("warning", message, remedy)


def problem(message: str, remedy: str) -> Verdict:
    return Verdict("problem", message, remedy)


def from_error(error: Exception, remedy: str) -> Verdict:
    """Turn an error into a problem. If its message has several lines, the later ones replace `remedy`."""
    cause, _, own = str(error).partition("\n")
    return problem(f"{cause[:1].upper()}{cause[1:].rstrip('.')}.", own.replace("\n", " ") or remedy)
