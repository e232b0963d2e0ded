"""The entry point of Slurm's commands inside a job, and the check at submission of which uses would work."""

from __future__ import annotations

import os
import re
import sys
from functools import partial
from typing import NoReturn

from . import job_control
from .allocation import Allocation, UnsupportedError, UsageError
from .install import REPORTS
from .options import NO_MPI, parse_srun
from .streams import say


def main() -> NoReturn:
    folder, name = os.path.split(sys.argv[0])
    while (file := os.open(os.devnull, os.O_RDWR)) <= 2:  # The caller closed this stream.
        os.set_inheritable(file, True)
    status, allocation = 1, Allocation(os.path.dirname(os.path.realpath(folder)))
    try:
        status = _parse([name, *sys.argv[1:]])(allocation)
        sys.stdout.flush()
    except UsageError as error:
        if is_report([name, *sys.argv[1:]]) and allocation.is_output(1):  # A closing `seff` must not fail the job.
            say(f"{name}: {error}")
            os._exit(0)
        say(f"{name}: error: {error}")
        status = error.status
        if isinstance(error, UnsupportedError):
            allocation.tell_runner(f"fail {name} could not do as Slurm would: {error}.")
    except BrokenPipeError:
        pass
    except (OSError, ValueError) as error:
        say(f"{name}: error: {error}")
    os._exit(status)


def is_report(words: list[str]) -> bool:
    """Whether the command only prints information."""
    verb = next((word.lower() for word in words[1:] if not word.startswith("-")), "")
    if words[0] in ("scontrol", "sacctmgr"):
        return verb in ("show", "list", "ping", "version", "listpids")
    return words[0] in ("squeue", *REPORTS)


def why_unsupported(words: list[str], tasks: int) -> str | None:
    """Why the command would fail in a job with `tasks` tasks. A word that the shell has yet to expand passes."""
    try:
        if words[0] == "srun":
            given, _ = parse_srun([word for word in words[1:] if not re.match("--?[$`]", word)])
            if re.fullmatch(r"\$\{?SLURM_(NTASKS|NPROCS)\}?", given.get("ntasks", "")):
                del given["ntasks"]
            has_several = re.fullmatch(r"[2-9]|[0-9]{2,}", given.get("ntasks", str(tasks)))
            if has_several and re.fullmatch(r"pmi\w*", given.get("mpi", "")):
                return NO_MPI
        elif not re.search("[$`]", "".join(words[1:2])):
            _parse(words)
    except UnsupportedError as error:
        return str(error)
    except UsageError:
        pass
    return None


def _parse(words: list[str]) -> job_control.Action:
    name, *rest = words
    if name == "srun":
        from . import srun

        return partial(srun.run, rest)
    if name in ("scontrol", "squeue", "scancel", "sbatch"):
        action: job_control.Action = getattr(job_control, name)(rest)
        return action
    if name in REPORTS:
        return job_control.no_report
    raise UnsupportedError(f"fairgpu has no {name}: inside a job, use srun")
