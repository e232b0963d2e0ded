"""Asks Slurm to which files a batch job writes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from fairgpu.executors.slurm import fields
from fairgpu.executors.slurm.commands import PATIENCE, Refused, run
from fairgpu.executors.slurm.queue import read_records

FIRST_RANK = ".rank0"  # Our own wrapper writes one log for each node, and Slurm knows the first.


class Paths(NamedTuple):
    files: tuple[str, ...] = ()  # Its output comes first, and then its errors if they go elsewhere.
    fresh: bool = False  # The files are named for the job, and this is its first run, so all in them is this run's.
    by_rank: bool = False  # The files are the logs of its nodes instead.


def read_paths(references: Sequence[str], patience: float = PATIENCE) -> list[Paths]:
    """A job that is gone, or that writes to a terminal, has no files."""
    return [_paths(record) for record in read_records(references, patience)]


def _paths(record: str) -> Paths:
    """People's text can imitate these lines, but it can only make us read another file with their own rights."""
    found = re.search(r"(?m)^ +StdErr=(.*)\n +StdIn=.*\n +StdOut=(.+)$", record)
    if not found:
        return Paths()
    head, _, rest = record.partition(" JobName=")
    said = fields.settings(head)
    for key in ("UserId", "Restarts", "BatchHost", "NumNodes"):
        said[key] = value[1] if (value := re.search(rf"\s{key}=([^\s(]*)", rest)) else ""
    id, array = said["JobId"], said.get("ArrayJobId", said["JobId"])
    meanings = {"j": id, "J": id, "A": array, "a": said.get("ArrayTaskId", "4294967294"), "n": "0", "t": "0"}
    meanings |= {"s": "batch", "u": said["UserId"], "x": rest.partition("\n")[0], "%": "%"}
    if "%N" in found[0]:
        meanings["N"] = _host_name(said["BatchHost"]).partition(".")[0]
    files = tuple(dict.fromkeys(expand(pattern, meanings) for pattern in (found[2], found[1]) if pattern))
    if by_rank := len(files) == 1 and files[0].endswith(FIRST_RANK):
        nodes = re.match("[0-9]{1,4}", said["NumNodes"])
        files = tuple(f"{files[0][:-1]}{rank}" for rank in range(int(nodes[0]) if nodes else 1))
    named = all(re.search(rf"(?<![0-9])0*({id}|{array})(?![0-9])", file) for file in files)
    return Paths(files, named and said["Restarts"] == "0", by_rank)


def _host_name(node: str) -> str:
    """A job's name can imitate its node's, so this may be any text."""
    if re.fullmatch(r"\w[\w.-]*", node, re.ASCII):
        with suppress(Refused):
            return fields.settings(run("scontrol", "show", "node", node)).get("NodeHostName", node)
    return node


def expand(pattern: str, meanings: dict[str, str]) -> str:
    """Replace the symbols that scontrol leaves. A width pads a number with zeros, and a backslash turns symbols off."""
    if "\\" in pattern:
        return pattern.replace("\\", "")

    def meaning(symbol: re.Match[str]) -> str:
        value = meanings.get(symbol[2], symbol[0])
        return value.zfill(min(int(symbol[1] or 0), 10)) if symbol[2] in "jJAant" else value

    return re.sub(r"%([0-9]{0,9})(.)", meaning, pattern)
