"""Turns the `--after` options of a submission into the dependencies of each new job."""

import re
from collections.abc import Sequence

from fairgpu.core.eligibility import Array, judge
from fairgpu.core.model import Dependency, Job, Need
from fairgpu.errors import BadInput, NotFound
from fairgpu.slurm import array_indices
from fairgpu.state.jobs import JobsView, judge_dependencies

MAX_IN_ALL = 50_000  # This limits a submission's tasks times its dependencies.
_MOST_TASKS = 1000
_AFTER = re.compile(r"(?:(any|failed|each):)?([0-9]{1,18}(?:_[0-9]{1,9})?)")


def attach(jobs: JobsView, batch: Sequence[Job], after: Sequence[str]) -> None:
    """Set the dependencies of the jobs of one submission, and change nothing else."""
    if len(batch) * len(after) > MAX_IN_ALL:
        raise BadInput(
            f"{len(batch):,} tasks with {len(after):,} dependencies each are more than {MAX_IN_ALL:,} in all: "
            "let one small job wait for them, and the array for that job"
        )
    wanted = [_read(jobs, text) for text in after]
    # They are looked up together, since those that have ended are on disk.
    targets = jobs.targets({id for _, id in wanted})
    for text, (_, id) in zip(after, wanted, strict=True):
        if id not in targets:
            raise BadInput(f"--after {text}: there is no job {id}. `fairgpu queue` lists the jobs")
    common = [Dependency(Need(form or Need.OK), id) for form, id in wanted if form != "each"]
    partners = [_partners(jobs, id, batch) for form, id in wanted if form == "each"]
    for place, job in enumerate(batch):
        own = [Dependency(Need.OK, ids[place]) for ids in partners]
        job.awaits = tuple(dict.fromkeys(common + own))
    judge_dependencies(jobs, batch)


def still_open(jobs: JobsView, after: Sequence[str]) -> tuple[str, ...]:
    """Return the dependencies that are not met yet, for an engine, which forgets how its old jobs ended."""
    left = []
    for text in after:
        form, id = _read(jobs, text)
        if (target := jobs.targets({id}).get(id)) is None:
            raise BadInput(f"--after {text}: there is no job {id}. `fairgpu queue` lists the jobs")
        is_paired = form == "each" and target.ended is None
        verdict = not is_paired and judge(Need(form) if form in ("any", "failed") else Need.OK, target)
        if not isinstance(verdict, bool):
            raise BadInput(f"--after {text} can no longer be met: job {verdict.origin} has ended ({verdict.state})")
        # Slurm holds it against a whole array that a task exited at a preemption, even if the task then succeeds.
        if not form and isinstance(target, Array) and len(target.tasks) <= _MOST_TASKS:
            has_begun = target.ends.total() or any(job.attempts for job in target.tasks.values())
            left += [job.label for job in target.tasks.values()] if has_begun else [target.label]
        elif not verdict:
            left.append(f"{form}:{target.label}" if form else target.label)
    return tuple(left)


def _read(jobs: JobsView, text: str) -> tuple[str | None, int]:
    if not (found := _AFTER.fullmatch(text.strip().lower())):
        raise BadInput(
            f"--after {text[:40]!r} is not a dependency. Give one id for each --after: 7 waits for job 7 to succeed, "
            "any:7 for it to end, failed:7 for it to fail, and each:7 for the same task of array 7"
        )
    try:
        return found[1], jobs.resolve(found[2])
    except NotFound as error:
        raise BadInput(f"--after {text}: {error}") from None


def _partners(jobs: JobsView, id: int, batch: Sequence[Job]) -> list[int]:
    """For each new task, the id of the task with the same index in array `id`."""
    array = jobs.find(id)
    if not isinstance(array, Array) or batch[0].array is None:
        raise BadInput(f"--after each:{id} pairs the tasks of two arrays: use it with --array, and name an array")
    places = array_indices.places(array.indices)
    if alone := next((job for job in batch if job.index not in places), None):
        raise BadInput(f"--after each:{id}: array {id} has no task {alone.index}. Its tasks are {array.indices[:100]}")
    if jobs.sample(array).job.reported:  # Such tasks' ids need not be in a row.
        return jobs.resolve_all([f"{id}_{job.index}" for job in batch])
    return [id + places[job.index] for job in batch]
