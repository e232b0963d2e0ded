"""What the server knows of its own standing in Slurm, for people and for the checks on who may ask."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from fairgpu.executors.slurm.commands import run
from fairgpu.text import some

_SHOWN_BY_US = frozenset({"accounts", "jobs", "nodes", "partitions", "reservations", "usage", "users"})


@dataclass(frozen=True, slots=True)
class Status:
    """The defaults hold until Slurm has answered."""

    governed: tuple[str, ...] = ()
    watched: tuple[str, ...] = ()
    governed_nodes: frozenset[str] = frozenset()
    blind_spots: tuple[str, ...] = ()
    history: float | None = None  # This part of the past has been read. None means that there is none to read.
    private: frozenset[str] | None = None  # Slurm hides these things from ordinary users. None means unknown.
    munge_socket: str | None = None  # It is empty for MUNGE's default, and None if Slurm does without MUNGE.
    default_accounts: Mapping[str, str] = field(default_factory=dict)  # The keys are users.

    def summary(self) -> Iterator[str]:
        """Say in sentences what is governed, what is watched, and whether the figures are complete."""
        if self.governed:
            yield f"fairgpu governs {_named(self.governed)}."
        if self.watched:
            yield (
                f"fairgpu only watches {_named(self.watched)}: Slurm alone decides what runs there, "
                "and budgets only measure it."
            )
        if not (self.governed or self.watched):
            yield "Slurm has not yet told fairgpu of any partition."
        if self.history is not None and self.history < 1:
            yield f"Slurm's history is still loading ({int(100 * self.history)}%), so figures are incomplete."


def _named(partitions: tuple[str, ...]) -> str:
    return f"{'partitions' if partitions[1:] else 'partition'} {some(partitions)}"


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
