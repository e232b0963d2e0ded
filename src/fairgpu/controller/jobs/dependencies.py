"""`--after`: from what a user wrote to what each new job waits for."""

import re
from collections.abc import Collection, Sequence

from fairgpu.controller import array_indices
from fairgpu.controller.lab import Lab
from fairgpu.core.eligibility import Array, judge
from fairgpu.core.model import Dependency, FailedDependency, Job, Need
from fairgpu.errors import BadInput, NotFound

MAX_IN_ALL = 50_000  # a submission's tasks times its dependencies
_AFTER = re.compile(r"(?:(any|failed|each):)?([0-9]{1,18}(?:_[0-9]{1,9})?)")


def attach(lab: Lab, jobs: Sequence[Job], after: Sequence[str]) -> None:
    """Set what the jobs of one submission await. Nothing else changes."""
    if len(jobs) * len(after) > MAX_IN_ALL:
        raise BadInput(
            f"{len(jobs):,} tasks with {len(after):,} dependencies each are more than {MAX_IN_ALL:,} in all: "
            "let one small job wait for them, and the array for that job"
        )
    wanted = [_read(lab, text) for text in after]
    targets = _targets(lab, {id for _, id in wanted})  # all at once, since those that have ended are on disk
    for text, (_, id) in zip(after, wanted, strict=True):
        if id not in targets:
            raise BadInput(f"--after {text}: there is no job {id}. `fairgpu queue` lists the jobs")
    common = [Dependency(Need(form or Need.OK), id) for form, id in wanted if form != "each"]
    partners = [_partners(lab, id, jobs) for form, id in wanted if form == "each"]
    for place, job in enumerate(jobs):
        own = [Dependency(Need.OK, ids[place]) for ids in partners]
        job.awaits = tuple(dict.fromkeys(common + own))
    weigh(lab, jobs)


def weigh(lab: Lab, jobs: Sequence[Job]) -> None:
    """Drop the dependencies that are met already, and note any that never will be."""
    targets = _targets(lab, {dependency.on for job in jobs for dependency in job.awaits})
    for job in jobs:
        verdicts = {each: judge(each.need, targets[each.on]) for each in job.awaits}
        job.awaits = tuple(each for each, verdict in verdicts.items() if verdict is not True)
        job.failed_dependency = next(
            (verdict for verdict in verdicts.values() if isinstance(verdict, FailedDependency)), None
        )


def _read(lab: Lab, text: str) -> tuple[str | None, int]:
    if not (found := _AFTER.fullmatch(text.strip().lower())):
        raise BadInput(
            f"--after {text[:40]!r} is not a dependency. Give one id for each --after: 7 waits for job 7 to succeed, "
            "any:7 for it to end, failed:7 for it to fail, and each:7 for the same task of array 7"
        )
    try:
        return found[1], lab.resolve(found[2])
    except NotFound as error:
        raise BadInput(f"--after {text}: {error}") from None


def _partners(lab: Lab, id: int, jobs: Sequence[Job]) -> list[int]:
    """For each task, the one of that array with the same index."""
    array = lab.find(id)
    if not isinstance(array, Array) or jobs[0].array is None:
        raise BadInput(f"--after each:{id} pairs the tasks of two arrays: use it with --array, and name an array")
    places = array_indices.places(array.indices)
    if alone := next((job for job in jobs if job.index not in places), None):
        raise BadInput(f"--after each:{id}: array {id} has no task {alone.index}. Its tasks are {array.indices[:100]}")
    return [id + places[job.index] for job in jobs]


def _targets(lab: Lab, ids: Collection[int]) -> dict[int, Job | Array]:
    found: dict[int, Job | Array] = {id: record.job for id, record in lab.records(ids).items()}
    return found | {id: array for id in ids if id not in found and (array := lab.array(id))}
