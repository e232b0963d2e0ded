"""What the server knows of its own standing in Slurm, for people and for the checks on who may ask."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from fairgpu.executors.slurm.commands import run

_SHOWN_BY_US = frozenset({"accounts", "jobs", "nodes", "partitions", "reservations", "usage", "users"})


@dataclass(frozen=True, slots=True)
class Status:
    """The defaults hold until Slurm has answered."""

    governed: tuple[str, ...] = ()
    watched: tuple[str, ...] = ()
    governed_nodes: frozenset[str] = frozenset()
    history: float | None = None  # This part of the past has been read. None means that there is none to read.
    private: frozenset[str] | None = None  # Slurm hides these things from ordinary users. None means unknown.
    munge_socket: str | None = None  # It is empty for MUNGE's default, and None if Slurm does without MUNGE.


def private_data(setting: str) -> frozenset[str]:
    """The things in a value of PrivateData that fairgpu would show."""
    return _SHOWN_BY_US.intersection(setting.lower().split(","))


def read_private_data() -> frozenset[str]:
    """The database has a PrivateData of its own, which sacct obeys."""
    return private_data(",".join(re.findall(r"(?m)^PrivateData += (\S+)", run("sacctmgr", "show", "config"))))


def munge_socket(config: Mapping[str, str]) -> str | None:
    if not config.get("AuthType", "").endswith("munge"):
        return None
    found = re.search(r"(?:^(?=/)|socket=)([^,]+)", config.get("AuthInfo", ""))
    return found[1] if found else ""
