"""Sends updates to Slurm. Its exit status proves nothing either way, so callers read the result back."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from fairgpu.executors.slurm import commands
from fairgpu.executors.slurm.needs import least_nodes
from fairgpu.executors.slurm.records import SlurmJob
from fairgpu.slurm.array_indices import shorten

# scontrol takes the quotes in its input as part of a value, so only such words can be piped.
_PLAIN = re.compile(r"[\w=:;,.+/\[\]-]*", re.ASCII)
_LONGEST_LINE = 4000

Update = Mapping[str, str]  # Its first setting is JobId or PartitionName.


def of_job(job: SlurmJob, changes: Mapping[str, str]) -> Update:
    """Return the update that makes only these changes to a job, which has just been read."""
    return {"JobId": job.id, **changes, **_kept(job)}


def of_jobs(jobs: Iterable[SlurmJob], changes: Mapping[str, str]) -> list[Update]:
    """Make the same changes to many jobs. An array's tasks go together, or Slurm would split the record they share."""
    groups: dict[object, list[SlurmJob]] = defaultdict(list)
    for job in jobs:
        groups[job.id.rpartition("_")[0], *_kept(job).values()].append(job)
    return [{**of_job(group[0], changes), "JobId": _ids([job.id for job in group])} for group in groups.values()]


def by_array(updates: Iterable[Update]) -> list[Update]:
    """Join the updates that make the same changes to tasks of one array."""
    groups: dict[object, list[Update]] = defaultdict(list)
    for update in updates:
        groups[*{**update, "JobId": update["JobId"].partition("_")[0]}.items()].append(update)
    return [{**group[0], "JobId": _ids([update["JobId"] for update in group])} for group in groups.values()]


def _ids(ids: list[str]) -> str:
    if ids[1:] and (array := ids[0].rpartition("_")[0]):
        return f"{array}_[{shorten(int(id.partition('_')[2]) for id in ids)}]"
    return ",".join(ids)


def _kept(job: SlurmJob) -> dict[str, str]:
    """Unless an update gives the tasks, Slurm 24.11 makes them the nodes times --ntasks-per-node or --ntasks-per-gpu.

    A job that has no task count shows one task for each node, and must not be given that as a count.
    """
    is_counted = job.tasks > least_nodes(job) or (job.tasks_per_node or 1) > 1
    return {"NumTasks": str(job.tasks)} if is_counted and job.state == "PENDING" and not job.problem else {}


def send(updates: Iterable[Update]) -> str:
    """Apply the updates in order, in few processes, and return Slurm's complaints. Raise Unavailable if it hangs."""
    complaints: list[str] = []
    lines: list[str] = []

    def run(*words: str, input: str = "") -> None:
        try:
            commands.run("scontrol", *words, input=input)
        except commands.Refused as error:
            complaints.append(str(error).removeprefix("scontrol failed: "))

    def flush() -> None:
        if lines:
            run(input="".join(lines))
            lines.clear()

    for update in updates:
        words = ["update", *(f"{name}={value}" for name, value in update.items())]
        if all(map(_PLAIN.fullmatch, words)) and len(line := " ".join(words)) < _LONGEST_LINE:
            lines.append(f"{line}\n")
        else:
            flush()
            run(*words)
    flush()
    return "\n".join(complaints)
