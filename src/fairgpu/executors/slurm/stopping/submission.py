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
from fairgpu.executors.slurm.queue import squeue
from fairgpu.executors.slurm.records import SlurmJob
from fairgpu.slurm import values

ACCOUNTING_LAG = 7  # A job's command line reaches the database within about so many seconds.
_LONGEST_LINE = 4096  # Splitting a line takes time that grows with the square of its length.
_TRAP = re.compile(r"""\btrap[ \t]+(?:'[^']+'|"[^"]+"|[\w./]\S*)((?:[ \t]+\w+)+)""")
_ITSELF = r"\$\{?0\b|BASH_SOURCE"
WRAPPER_BEGINS = "#!/bin/bash -p\n# fairgpu wrote this script to run a command."  # See submitting/wrapper.sh.
TOO_LATE = "It was stopped at its time limit."  # The wrapper says this, since it stops the job before Slurm would.
_WRAPPED = "# This script was created by sbatch --wrap.\n\n"


class WarningSignal(NamedTuple):
    name: str
    lead: int
    to_shell: bool


class Submission(NamedTuple):
    script: str = ""
    options: tuple[str, ...] = ()  # The last of each kind counts.
    whole: bool = True  # Otherwise the database does not have the command line yet.
    file_name: str = ""

    @property
    def signal(self) -> WarningSignal | None:
        given = re.findall(r"(?:^|\0)--sig(?:n|na|nal)?[=\0]([^\0]+)", "\0".join(self.options))
        for text in given[-1:]:
            with suppress(BadInput):
                signal = WarningSignal(*values.warning(text))
                return None if signal.name in ("KILL", "STOP") else signal  # Nothing can be saved at those.
        return None if given else self._awaited_signal

    @property
    def _awaited_signal(self) -> WarningSignal | None:
        """Some ways to give --signal cannot be seen. A script that has a handler for only one signal means that one."""
        words = " ".join(_TRAP.findall("\n".join(self._commands))).upper().split()
        trapped = {word.removeprefix("SIG") for word in words} & {"USR1", "USR2", "TERM", "15"}
        return WarningSignal(*values.warning(f"B:{trapped.pop()}")) if trapped in ({"USR1"}, {"USR2"}) else None

    @property
    def submits_itself(self) -> bool:
        """Whether the script gives its own file to sbatch, by name or through a variable."""
        itself = "|".join(filter(None, (_ITSELF, re.escape(self.file_name))))
        lines = [line[:_LONGEST_LINE] for line in self._commands]
        aliases = {name for line in lines if re.search(itself, line) for name in re.findall(r"\b(\w+)=", line)}
        return any(
            re.search(itself, arguments) or aliases.intersection(re.findall(r"\$\{?(\w+)", arguments))
            for line in lines
            for arguments in re.findall(r"\bsbatch\s([^;&|]*)", line)
        )

    @property
    def is_wrapper(self) -> bool:
        return self.script.startswith(WRAPPER_BEGINS)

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
    script = _script_of(id) if job.batch else ""
    if script.startswith(WRAPPER_BEGINS):  # We gave its options, and always say whether it may be requeued.
        return Submission(script, () if job.requeue else ("--no-requeue",))
    try:
        line = run(
            "sacct", "--noheader", "--parsable2", "--allocations", f"--jobs={id}", "--format=SubmitLine", patience=3
        )
    except (Refused, Unavailable):  # A cluster need not have a database, and a stop must not wait for one.
        line = None
    command = re.search(r"(?m)^ +Command=(/?[^\s(]+)", run("scontrol", "--all", "show", "job", id))
    program = command[1] if command else "" if job.batch else job.name
    return parse(script, line or "", program)._replace(whole=line is None or bool(line.strip()))


def has_successor(job: SlurmJob, since: float) -> bool:
    """Whether a script that submits itself has done so since that time. A requeue would then run its work twice."""
    rows = squeue("--states=all", f"--user={job.user}", "--Format=ArrayJobID:|,RestartCnt:|,SubmitTime:|,State:")
    newer = {
        id
        for id, restarts, submitted, state in (row.split("|") for row in rows.split())
        if restarts == "0" and int(submitted) >= int(since) and state != "CANCELLED"
    }
    script = _script_of(job.reference)
    for id in newer - {job.reference.partition("_")[0]}:
        with suppress(Refused):  # The jobs of srun and salloc have no script.
            if _script_of(id) == script:
                return True
    return False


def _script_of(id: str) -> str:
    return run("scontrol", "write", "batch_script", job_id(id), "-")


def parse(script: str, command_line: str, program: str) -> Submission:
    options = *directives(script), *_on_command_line(command_line, script, program)
    return Submission(script, options, file_name=PurePath(program).name)


def directives(script: str) -> Iterator[str]:
    for line in script.split("\n"):
        if line.startswith("#SBATCH"):
            with suppress(ValueError):
                yield from shlex.split(line[:_LONGEST_LINE].removeprefix("#SBATCH"), comments=True)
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
