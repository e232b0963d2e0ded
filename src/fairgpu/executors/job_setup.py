"""How a job's payload becomes a process, on any executor: its command line, script, output file and snapshot."""

import json
import os
import re
import secrets
import signal
import sys
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import IO

from fairgpu import slurm
from fairgpu.errors import BadInput, NotFound
from fairgpu.executors.base import Launch
from fairgpu.slurm import notation
from fairgpu.slurm.in_job.allocation import Job
from fairgpu.snapshots.store import SnapshotStore
from fairgpu.spec import Payload
from fairgpu.wire import Sbatch

WORK = "work"  # A job with a snapshot runs in <WORK>/<job id>/<FILES>.
FILES = "files"  # unpack.sh uses this name too.
POD_SLURM_FOLDER, POD_SLURM_CODE = "/fairgpu/run/slurm", "/fairgpu/run/slurm.zip"
LOST_SNAPSHOT = "Its snapshot is no longer on the server: submit it again."
SIGNALS = files(__package__).joinpath("signals.sh").read_text()

_UNPACK = files(__package__).joinpath("unpack.sh").read_text()
_DIRECTIVE = re.compile(r"^[ \t]*#SBATCH", re.MULTILINE | re.IGNORECASE)
_START_RUNNER = "import sys; sys.path.append(sys.argv.pop(1)); from slurm.in_job.runner import main; main()"
_OUTPUT_FIELDS = "jAaxuNnJst%"


def script_name(launch: Launch) -> str:
    """The name for the copy of the job's script. It is the original's where possible, since tracebacks show it."""
    name = PurePosixPath(launch.payload.command[0]).name
    return name if re.fullmatch(r"\w[-\w.]{0,100}", name, re.ASCII) else "script"


def stop_signal(launch: Launch) -> int:
    return int(signal.Signals.__members__.get(f"SIG{launch.payload.signal}", signal.SIGTERM))


def command_line(launch: Launch, script_folder: str, rank: int = 0, *, in_pod: bool = False) -> list[str]:
    """What the executor starts. A job for Slurm starts under a runner, on the server's or the image's Python."""
    command = own_command(launch, script_folder)
    if (given := slurm_options(launch)) is None:
        return command
    python, code = ("python3", POD_SLURM_CODE) if in_pod else (sys.executable, str(Path(slurm.__file__).parents[1]))
    job = _runner_job(launch, given, rank, script_folder, in_pod)
    return [python, "-I", "-S", "-c", _START_RUNNER, code, json.dumps(job), *command]


def own_command(launch: Launch, script_folder: str) -> list[str]:
    """This reads the #! line as the kernel would, so the script may lie on a `noexec` file system."""
    if launch.payload.script is None:
        return list(launch.payload.command)
    first = launch.payload.script.partition("\n")[0]
    interpreter = first[2:].strip().split(maxsplit=1) if first.startswith("#!") else []
    return [*(interpreter or ["/bin/sh"]), f"{script_folder}/{script_name(launch)}", *launch.payload.command[1:]]


def check_output(pattern: str | None) -> None:
    if pattern is None:
        return
    for field in notation.FIELD.finditer(pattern):
        if not field[2] or field[2] not in _OUTPUT_FIELDS:
            raise BadInput(f"--output does not know {field[0][:20]!r}: use %j, %A, %a, %x, %u, %N, or %% for a %")
    if pattern.rpartition("/")[2] in ("", ".", ".."):
        raise BadInput(f"--output needs a file, not a folder: write it like {pattern.rstrip('/')[:200]}/%j.out")


def output_path(launch: Launch, rank: int) -> str | None:
    """The file to which the executor copies the output. None for a job for Slurm, whose runner writes that file."""
    if launch.payload.output is None or slurm_options(launch) is not None:
        return None
    return notation.fill_pattern(launch.payload.output, _pattern_fields(launch, rank))


def slurm_options(launch: Launch) -> Sbatch | None:
    """The job's sbatch options, or None if it is not for Slurm. Unread #SBATCH lines still make it one for Slurm."""
    if launch.payload.terminal:
        return None
    if launch.payload.slurm is None and has_directives(launch.payload):
        return {"open_mode": "append"}
    return launch.payload.slurm


def has_directives(payload: Payload) -> bool:
    return bool(_DIRECTIVE.search(payload.script or ""))


def exports_all(given: Sbatch) -> bool:
    """Whether --export lets the job inherit its submitter's environment."""
    return "ALL" in given.get("export", "ALL").upper().split(",")


def slurm_folder(script_folder: str) -> str:
    return f"{script_folder}/.slurm"


def _pattern_fields(launch: Launch, rank: int) -> dict[str, str]:
    node = list(launch.slots)[rank]
    return notation.job_fields(launch.id.job, launch.array, launch.name, launch.user, node, rank)


def _runner_job(launch: Launch, given: Sbatch, rank: int, script_folder: str, in_pod: bool) -> Job:
    fields = _pattern_fields(launch, rank)
    # Unlike in Slurm, a later attempt overwrites an earlier one's output only if the script says so.
    is_later = launch.earlier_attempts + launch.id.number > 1 or len(launch.slots) > 1
    patterns = launch.payload.output, given.get("error"), given.get("input")
    output, error, input = (pattern and notation.fill_as_slurm(pattern, fields) for pattern in patterns)
    written = [notation.pattern_letters(pattern) for pattern in patterns[:2] if pattern]
    own = [{"j"}, {"J"}, {"A", "a"} if launch.array else {"A"}]
    return {
        "output": output,
        "error": error,
        "input": input,
        "own_files": len(launch.slots) == 1 and all(any(mark <= letters for mark in own) for letters in written),
        "append": given["open_mode"] == "append" if "open_mode" in given else is_later,
        "origin": None if in_pod else launch.payload.cwd,  # Output goes there even with a snapshot.
        "fields": fields,
        "folder": POD_SLURM_FOLDER if in_pod else slurm_folder(script_folder),
        "script": f"{script_folder}/{script_name(launch)}",
        "submitted": str(PurePosixPath(given.get("submit_dir") or launch.payload.cwd or "", launch.payload.command[0])),
        "python": None if in_pod else sys.executable,
        "login": not in_pod and not exports_all(given),
        "login_path": "PATH" not in launch.env,
        "memory": launch.memory >> 20,
        "whole_gpus": launch.fraction == 1,
        "signal": launch.payload.signal,
        "warning": given.get("warning"),
        "warn_script": given.get("warn_script", False),
        "timeout": launch.timeout,
        "grace": launch.grace,
        "requeue": launch.request.requeue,
    }


def open_snapshot(snapshots: SnapshotStore, launch: Launch) -> IO[bytes]:
    """A resubmitted job runs in the first job's copy, so it needs no archive unless that copy was trimmed."""
    assert launch.payload.snapshot
    try:
        return snapshots.open_for(launch.user, launch.payload.snapshot, launch.id.job, launch.folders)
    except NotFound:
        if launch.first_job is None:
            raise
        return Path(os.devnull).open("rb")


def unpack_command(work: str) -> list[str]:
    return ["/bin/sh", "-c", _UNPACK, "unpack", work, secrets.token_hex(8)]
