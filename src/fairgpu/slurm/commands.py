"""Where each of Slurm's commands enters inside a job, and which of their uses fairgpu cannot carry out."""

from __future__ import annotations

import os
import re
import sys
from functools import partial
from typing import NoReturn

from . import control
from .allocation import Allocation, UnsupportedError, UsageError
from .folder import NAMES, REPORTS
from .options import of_srun
from .streams import say

__all__ = ["NAMES", "is_report", "main", "why_unsupported"]


def main() -> NoReturn:
    folder, name = os.path.split(sys.argv[0])
    while (file := os.open(os.devnull, os.O_RDWR)) <= 2:  # The caller closed this stream.
        os.set_inheritable(file, True)
    status, allocation = 1, Allocation(os.path.dirname(os.path.realpath(folder)))
    try:
        status = _read([name, *sys.argv[1:]])(allocation)
        sys.stdout.flush()
    except UsageError as error:
        if is_report([name, *sys.argv[1:]]) and allocation.is_output(1):  # A closing `seff` must not fail the job.
            say(f"{name}: {error}")
            os._exit(0)
        say(f"{name}: error: {error}")
        status = error.status
        if isinstance(error, UnsupportedError):
            allocation.order(f"fail {name} could not do as Slurm would: {error}.")
    except BrokenPipeError:
        pass
    except (OSError, ValueError) as error:
        say(f"{name}: error: {error}")
    os._exit(status)


def is_report(words: list[str]) -> bool:
    """Whether the command only prints."""
    verb = next((word.lower() for word in words[1:] if not word.startswith("-")), "")
    if words[0] in ("scontrol", "sacctmgr"):
        return verb in ("show", "list", "ping", "version", "listpids")
    return words[0] in ("squeue", *REPORTS)


def why_unsupported(words: list[str], tasks: int) -> str | None:
    """For a command in the script of a job of so many tasks. Words that the shell has yet to expand may be anything."""
    try:
        if words[0] == "srun":
            given, _ = of_srun([word for word in words[1:] if not re.match("--?[$`]", word)])
            if re.fullmatch(r"\$\{?SLURM_(NTASKS|NPROCS)\}?", given.get("ntasks", "")):
                del given["ntasks"]
            if re.fullmatch(r"pmi\w*", given.get("mpi", "")) and re.fullmatch(
                r"[2-9]|[0-9]{2,}", given.get("ntasks", str(tasks))
            ):
                return "fairgpu's srun cannot join MPI ranks: start them with mpirun, or leave out --mpi"
        elif not re.search("[$`]", "".join(words[1:2])):
            _read(words)
    except UnsupportedError as error:
        return str(error)
    except UsageError:
        pass
    return None


def _read(words: list[str]) -> control.Action:
    name, *rest = words
    if name == "srun":
        from . import srun

        return partial(srun.run, rest)
    if name in ("scontrol", "squeue", "scancel", "sbatch"):
        action: control.Action = getattr(control, name)(rest)
        return action
    if name in REPORTS:
        return control.no_report
    raise UnsupportedError(f"fairgpu has no {name}: inside a job, use srun")
