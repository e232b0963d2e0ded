"""The commands that a stop sends to one job, and its questions about the job's processes."""

import re
from contextlib import suppress
from signal import Signals

from fairgpu.executors.slurm.commands import Refused, job_id, run
from fairgpu.executors.slurm.queue import read_numbers, read_steps

STEPS, SHELL, EVERYTHING = (), ("--batch",), ("--full",)
# Sending KILL to a job would cancel it. This signal, SIGSTKFLT, is as fatal, because no program expects it.
_FATAL = 16


class Control:
    def __init__(self, reference: str) -> None:
        self._id = job_id(reference)

    def signal(self, name: str, to: tuple[str, ...]) -> None:
        """Raise Refused if the job has ended. scancel knows only some signals by name, and all by number."""
        run("scancel", f"--signal={Signals[f'SIG{name}'].value}", *to, self._id)

    def tell(self, text: str) -> None:
        """Print a line on the terminal of srun or salloc."""
        with suppress(Refused):
            run("scontrol", "notify", self._id, text)

    def kill(self) -> None:
        """Kill the job's programs. A paused batch shell dies only when the job's end resumes it."""
        for step in self.steps():
            with suppress(Refused):
                run("scancel", "--signal=KILL", step)
        with suppress(Refused):
            run("scancel", f"--signal={_FATAL}", *EVERYTHING, self._id)

    def requeue(self, running: bool) -> None:
        """With `running`, Slurm leaves the job alone if it has just ended, or its owner has cancelled it."""
        run("scontrol", "requeue", *(["Incomplete"] if running else []), self._id)

    def cancel(self) -> None:
        run("scancel", self._id)

    def steps(self) -> list[str]:
        """List the steps that srun has started. Slurm lists those of a task's whole array."""
        ids = read_steps(self._id.partition("_")[0])
        return [id for id in ids if re.fullmatch(rf"{self._id}(\+[0-9]+)?\.[0-9]+(\+[0-9]+)?", id)]

    def processes(self) -> int | None:
        """Count the batch shell and the programs under it. Nodes tell only root, SlurmUser and the job's owner."""
        with suppress(Refused, IndexError):
            raw_id = read_numbers(self._id)[0]
            row = run("sstat", "--noheader", "--parsable2", "--pidformat", "--format=Pids", f"--jobs={raw_id}.batch")
            return len(re.findall("[0-9]+", row.rpartition("|")[2])) or None
        return None
