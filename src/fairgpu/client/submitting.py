"""Builds the body of a submission, and sends it exactly once."""

# ruff: noqa: PTH100, PTH113, PTH123

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from fairgpu.client.address import Unreachable
from fairgpu.client.arguments import as_saves, as_seconds
from fairgpu.client.transport import until_answered
from fairgpu.errors import NOTHING_CHANGED, BadInput, Unavailable
from fairgpu.units import parse_size

T = TypeVar("T")
OF_SLURM = r"SLURMD?_[A-Z]|\b(srun|sbatch|salloc|scontrol|squeue|scancel|sacct|sstat|sinfo|sbcast|seff)(?![\w./-])"
SHELLS = ("sh", "bash", "dash", "zsh", "ksh")  # The scripts of these can be split into commands.
ALL_SHELLS = (*SHELLS, "ash", "mksh", "csh", "tcsh", "fish")  # `fairgpu shell` and its shell.sh know these too.
SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm")
MOST_WORDS = 100  # A program comes within so many words of its wrappers. A glob may add thousands of data files.
_CREDENTIALS = ("FAIRGPU_TOKEN", "FAIRGPU_DATABASE")
_CONVERT: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("min_runtime", "grace", "timeout"), as_seconds),
    "saves": as_saves,
    "memory": lambda memory: parse_size(memory) if isinstance(memory, str) else memory,
    "pool": lambda pool: pool if isinstance(pool, str) else list(pool),
    "after": lambda after: [str(each) for each in after],
    "secrets": list,
    "env": dict,
}


def absolute(folder: str | os.PathLike[str] | None) -> str:
    try:
        return os.path.abspath(folder or ".")
    except FileNotFoundError:
        raise BadInput("the current folder no longer exists: change to the one that the job should run in") from None


def local_file(words: Sequence[str]) -> str | None:
    """Return the first word that is a relative path to a local file, which a job elsewhere would not find."""
    paths = (word.partition("=")[2] if word.startswith("-") else word for word in words)
    return next((path for path in paths if not path.startswith("/") and os.path.isfile(path)), None)


def start_of(path: str | os.PathLike[str], size: int = 1 << 16) -> bytes:
    """The first bytes of a plain file, and otherwise none, since reading a pipe would consume the job's input."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(size)
    return b""


def batch_script(words: Sequence[str], folder: str | os.PathLike[str] | None) -> str | None:
    """Return the text of the command's program, if that is a script with #SBATCH lines."""
    path = os.path.join(folder or ".", *words[:1])  # noqa: PTH118
    if not (start := start_of(path)).startswith(b"#!") or b"\n#SBATCH" not in start:
        return None
    return start_of(path, -1).decode(errors="surrogateescape")


def is_for_a_shell(start: str, shells: Sequence[str] = ALL_SHELLS) -> bool:
    """Whether the #! line at the start of a file names one of the shells."""
    return re.match(rf"#![^\n]*[/ ]({'|'.join(shells)})\b", start) is not None


def first_line(path: str | os.PathLike[str]) -> str:
    return start_of(path, 200).decode("utf-8-sig", "replace").partition("\n")[0]


def may_expect_slurm(words: Sequence[str], folder: str) -> bool:
    """Whether a command involves a shell or names Slurm. Only then is it worth importing sources.py to find out."""
    if any(word.endswith(SUFFIXES) or word.rpartition("/")[2] in ALL_SHELLS for word in words):
        return True
    starts = (first_line(os.path.join(folder, word)) for word in words[:MOST_WORDS] if "/" in word)  # noqa: PTH118
    return bool(re.search(OF_SLURM, " ".join(words))) or any(map(is_for_a_shell, starts))


def job_body(options: Mapping[str, Any]) -> dict[str, Any]:
    """Convert job options to the types and units that the API takes."""
    if isinstance(options.get("secrets"), str):
        raise BadInput("give the secrets as a list of names, like ['wandb']")
    if isinstance(options.get("after"), str | int):
        raise BadInput("give `after` as a list, like [7, 'any:8', 'failed:9', 'each:10']")
    given = {name: value for name, value in options.items() if value is not None}
    return given | {name: convert(given[name]) for name, convert in _CONVERT.items() if name in given}


def through_restart(call: Callable[[], T], retry_for: float, *, queues_job: bool) -> T:
    """Make one of a submission's calls, and retry if the server goes away, which the idempotency key makes safe.

    On giving up, say whether the job may have been queued anyway.
    """
    failures: list[Unavailable] = []

    def remembering() -> T:
        try:
            return call()
        except Unavailable as error:
            failures.append(error)
            raise

    try:
        return remembering()
    except Unreachable:  # No server is running, so there is no restart to wait for.
        raise
    except Unavailable:
        pass
    try:
        return until_answered(remembering, time.monotonic() + retry_for)
    except Unavailable as error:
        if not queues_job or all(isinstance(each, Unreachable) or NOTHING_CHANGED in str(each) for each in failures):
            raise Unavailable(f"{error}\nThe job was not queued.") from None
        raise Unavailable(
            f"{error}\nThe server did not confirm the job, which may have been queued. "
            "Once it is back, look in `fairgpu queue --all` before submitting again."
        ) from None


def own_environment() -> dict[str, str]:
    """Return the variables that a job inherits. The umask travels as one more, which the job does not see."""
    env = {key: value for key, value in os.environ.items() if key not in _CREDENTIALS}
    # os.umask cannot read the umask without setting it, which would affect every thread.
    with suppress(OSError, IndexError), open("/proc/self/status", "rb", buffering=0) as status:
        env["FAIRGPU_UMASK"] = status.read(256).partition(b"\nUmask:")[2].split()[0].decode()
    return env
