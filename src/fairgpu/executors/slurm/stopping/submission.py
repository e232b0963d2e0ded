"""What a job's script and command line say about being stopped. Slurm itself shows no job's --signal."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

from fairgpu.errors import BadInput, Unavailable
from fairgpu.executors.slurm.commands import Refused, job_id, run
from fairgpu.executors.slurm.records import SlurmJob
from fairgpu.slurm import values

ACCOUNTING_LAG = 7  # A job's command line reaches the database within about so many seconds.
_WRAPPED = "# This script was created by sbatch --wrap.\n\n"


class WarningSignal(NamedTuple):
    name: str
    lead: int
    to_shell: bool


class Submission(NamedTuple):
    script: str = ""
    options: tuple[str, ...] = ()  # The last of each kind counts.
    whole: bool = True  # Otherwise the database does not have the command line yet.

    @property
    def signal(self) -> WarningSignal | None:
        given = re.findall(r"(?:^|\0)--sig(?:n|na|nal)?[=\0]([^\0]+)", "\0".join(self.options))
        for text in given[-1:]:
            with suppress(BadInput):
                signal = WarningSignal(*values.warning(text))
                return None if signal.name in ("KILL", "STOP") else signal  # Nothing can be saved at those.
        return None

    @property
    def forbids_requeue(self) -> bool:
        return [word for word in self.options if word in ("--requeue", "--no-requeue")][-1:] == ["--no-requeue"]

    @property
    def is_bare_shell(self) -> bool:
        """Whether the job's first process is a shell that only runs programs, and catches no signal itself."""
        is_shell = re.match(r"#!\s*\S*/(env\s+(-S\s*)?)?(ba|da|k|z)?sh\b", self.script)
        return bool(is_shell) and not re.search(r"\btrap\s|\bexec\s+(?![0-9&]*[<>])", "\n".join(self._commands))

    @property
    def ends_with_its_step(self) -> bool:
        """Whether the script has nothing left to do once its one srun has returned."""
        *before, last = self._commands or [""]
        return bool(re.fullmatch(r"srun\s[^;&|]*", last)) and "srun" not in "".join(before)

    @property
    def _commands(self) -> list[str]:
        lines = map(str.strip, self.script.replace("\\\n", " ").split("\n"))
        return [line for line in lines if line and not line.startswith("#")]


def read_submission(job: SlurmJob) -> Submission:
    id = job_id(job.reference)
    script = run("scontrol", "write", "batch_script", id, "-") if job.batch else ""
    try:
        line = run(
            "sacct", "--noheader", "--parsable2", "--allocations", f"--jobs={id}", "--format=SubmitLine", patience=3
        )
    except (Refused, Unavailable):  # A cluster need not have a database, and a stop must not wait for one.
        return parse(script, "", "")
    command = re.search(r"(?m)^ +Command=(/?[^\s(]+)", run("scontrol", "--all", "show", "job", id))
    program = command[1] if command else "" if job.batch else job.name
    return parse(script, line.strip(), program)._replace(whole=bool(line.strip()))


def parse(script: str, command_line: str, program: str) -> Submission:
    return Submission(script, (*_in_script(script), *_on_command_line(command_line, script, program)))


def _in_script(script: str) -> Iterator[str]:
    for line in script.split("\n"):
        if line.startswith("#SBATCH"):
            with suppress(ValueError):
                yield from shlex.split(line.removeprefix("#SBATCH"), comments=True)
        elif line.strip() and not line.lstrip().startswith("#"):
            return


def _on_command_line(line: str, script: str, program: str) -> Iterator[str]:
    """Leave out the job's own command and arguments, whose --signal is not Slurm's. The line has lost its quotes."""
    if wrapped := script.partition(_WRAPPED)[2].strip():
        line = re.sub(rf"--wr(a|ap)?[= ]\s*{re.escape(wrapped)}", "", line)
    for before, word in pairwise(line.split()):
        is_program = program and not word.startswith("-") and PurePath(word).name == PurePath(program).name
        if is_program and before not in ("-J", "--job-name"):
            return
        yield word
