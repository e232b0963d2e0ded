"""Slurm's controller as an administrator meets it: its file, who may command it, and having it read the file again."""

import fcntl
import os
import re
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from fairgpu.errors import BadInput, FairgpuError, NotFound, Unavailable, did_you_mean
from fairgpu.executors.slurm import commands, updates
from fairgpu.executors.slurm.history import has_database
from fairgpu.executors.slurm.reading import read_partitions
from fairgpu.executors.slurm.records import TWIN_SUFFIX, Cluster, Partition, home_of
from fairgpu.executors.slurm.setup.conf_file import Conf

Config = Mapping[str, str]
Partitions = Mapping[str, Partition]


def check_name(name: str, partitions: Partitions) -> None:
    if name.endswith(TWIN_SUFFIX):
        raise BadInput(f"{name} is the name of a twin: give the partition that people submit to, {home_of(name)}")
    if name not in partitions:
        known = [each for each in partitions if not each.endswith(TWIN_SUFFIX)]
        raise NotFound(f"Slurm has no partition {name[:80]!r}. {did_you_mean(name, known)}")


def slurm_user(config: Config) -> str:
    return config["SlurmUser"].partition("(")[0]


def may_govern(user: str, config: Config) -> bool:
    """Whether Slurm lets this user set the states of partitions."""
    if user in ("root", slurm_user(config)):
        return True
    if not has_database(config):
        return False
    return commands.run("sacctmgr", "-nP", "show", "user", f"name={user}", "format=adminlevel").startswith("Admin")


def how_to_get_rights(user: str, config: Config) -> str:
    accounts = " or ".join(dict.fromkeys(["root", slurm_user(config)]))
    grant = f", or run `sacctmgr modify user {user} set AdminLevel=Administrator`"
    return f"Run it as {accounts}{grant if has_database(config) else ''}"


def hosts(config: Config) -> list[str]:
    """The controller and its backups, each as `name` or `name(address)`."""
    return [host for _, host in sorted(item for item in config.items() if item[0].startswith("SlurmctldHost"))]


def is_here(config: Config) -> bool:
    ours = socket.gethostname().partition(".")[0]
    names = [name for host in hosts(config) for name in re.findall(r"[^()]+", host)]
    return any(name.partition(".")[0] == ours for name in names) or any(map(_is_our_address, names))


def _is_our_address(name: str) -> bool:
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind((name, 0))
        return True
    return False


def is_loaded(config: Config) -> bool:
    """Whether this machine's slurm.conf is what the controller last read."""
    return config.get("HASH_VAL", "Match") == "Match"


def read_conf(config: Config) -> Conf:
    """Read the controller's file, or a copy of it that is known to be true."""
    path = Path(config["SLURM_CONF"])
    if not is_here(config) and not (path.exists() and is_loaded(config)):
        raise FairgpuError(f"the controller's {path} is not on this machine: run this on {hosts(config)[0]}")
    return Conf(path)


@contextmanager
def locked(conf: Conf) -> Iterator[None]:
    """Keep two commands from editing at once. Anyone can hold this lock, so it is not waited for long."""
    folder = os.open(conf.main.parent, os.O_RDONLY)
    try:
        for _ in range(50):
            with suppress(BlockingIOError):
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.1)
        yield
    finally:
        os.close(folder)


def harm_of_reconfiguring(cluster: Cluster, conf: Conf, ours: tuple[str, str]) -> str | None:
    """A reconfigure undoes what was done with scontrol alone. Say how that would hurt other partitions."""
    kept = cluster.config.get("ReconfigFlags", "").lower()
    for name, partition in cluster.partitions.items():
        if name in ours or "keeppartinfo" in kept:
            continue
        if name not in conf.partitions:
            return f"it would delete the partition {name} and kill its jobs. Give {name} a line in {conf.main}"
        if partition.state != "UP" and conf.partitions[name].state == "UP" and "keeppartstate" not in kept:
            return f"it would open the partition {name}. Add State={partition.state} to its line in {conf.main}"
    return None


def reconfigure() -> None:
    """Return once the controller has read the file. Newer ones restart to do so."""
    commands.run("scontrol", "reconfigure", patience=120)
    await_partitions(lambda _: True)


def set_states(states: Mapping[str, str]) -> None:
    """Set them in the order given, and read them back."""
    complaints = updates.send({"PartitionName": name, "State": state} for name, state in states.items())
    for name, state in states.items():
        if not await_partitions(lambda now: name in now and now[name].state == state, 2):  # noqa: B023
            raise FairgpuError(f"Slurm did not set the partition {name} {state}: {complaints or 'it gave no reason'}")


def await_partitions(is_done: Callable[[Partitions], bool], patience: float = 30) -> bool:
    deadline = time.monotonic() + patience
    while True:
        try:
            if is_done(read_partitions()):
                return True
            if time.monotonic() > deadline:
                return False
        except Unavailable:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.2)


def delete_if_empty(name: str) -> bool:
    """Return whether the partition is gone. Slurm itself refuses while a job waits or runs in it."""
    with suppress(commands.Refused):
        commands.run("scontrol", "delete", f"PartitionName={name}")
    return name not in read_partitions()
