"""Passes people's commands on to Slurm. The server may be root there, so it must do no more than they could."""

from collections.abc import Collection, Mapping

from fairgpu.errors import BadInput, Forbidden
from fairgpu.executors.slurm import updates
from fairgpu.executors.slurm.annotations import own_comment
from fairgpu.executors.slurm.commands import Refused, job_id, run
from fairgpu.executors.slurm.queue import read_jobs
from fairgpu.executors.slurm.records import FINAL, SlurmJob
from fairgpu.executors.slurm.sbatch_options import for_update
from fairgpu.text import some

# Only Slurm's operators may make a job less nice than 0, since that also puts it ahead of other people's jobs there.
HIGHEST_PRIORITY = 100
_AT_ONCE = 500
_TRIES = 5  # Without a database, Slurm fails some updates at random.

Changes = Mapping[str, int | str | None]


def cancel(references: Collection[str]) -> None:
    complaint = _each(["scancel"], references)
    if complaint and (left := [job for job in _unfinished(references) if job.state != "COMPLETING"]):
        raise _refusal("cancel", left, complaint)


def hold(references: Collection[str], held: bool, by_owner: bool) -> None:
    def is_done(job: SlurmJob) -> bool:
        # An owner's hold would take the place of an administrator's, and the owner could then release it.
        return (job.priority == 0) == held and (by_owner or not held or job.reason != "JobHeldUser")

    jobs = _unfinished(references)
    if by_owner and not held and (kept := [job.id for job in jobs if _is_held_by_admin(job)]):
        raise Forbidden(f"an administrator has held job {some(kept)}: ask them to release it")
    verb = "release" if not held else "uhold" if by_owner else "hold"
    complaint = _each(["scontrol", verb], [job.id for job in jobs if not is_done(job)])
    # These commands are updates too, but take no settings, so a task count that they spoil has to be put back.
    after = read_jobs(references)
    spoiled = [job for job in jobs if job.id in after and after[job.id].tasks != job.tasks]
    updates.send({"JobId": job.id, "NumTasks": str(job.tasks), "NumCPUs": str(job.cpus)} for job in spoiled)
    if complaint and (left := [job for job in _unfinished(references) if not is_done(job)]):
        raise _refusal("hold" if held else "release", left, complaint)


def update(references: Collection[str], changes: Changes) -> None:
    if isinstance(priority := changes.get("priority"), int) and priority > HIGHEST_PRIORITY:
        raise BadInput(f"a Slurm job's priority can be at most {HIGHEST_PRIORITY}: lower your other jobs' instead")
    complaint = ""
    for tries in range(_TRIES + 1):
        if not (left := [job for job in _unfinished(references) if _lacking(job, changes)]):
            return
        if tries < _TRIES:
            complaint = updates.send(updates.of_job(job, _lacking(job, changes)) for job in left)
    raise _refusal("change", left, complaint)


def _lacking(job: SlurmJob, changes: Changes) -> dict[str, str]:
    comment = own_comment(job.comment)
    has = {"Account": job.account, "Nice": str(job.nice), "Comment": comment}
    wanted = for_update(comment, changes)
    return {name: value for name, value in wanted.items() if value.lower() != has[name].lower()}


def _is_held_by_admin(job: SlurmJob) -> bool:
    return job.priority == 0 and job.reason in ("JobHeldAdmin", "JobHoldMaxRequeue")


def _unfinished(references: Collection[str]) -> list[SlurmJob]:
    return [job for job in read_jobs(references).values() if job.state not in FINAL]


def _each(command: list[str], references: Collection[str]) -> str:
    """Run the command on the jobs, and return its last complaint. It also complains of jobs that have just ended."""
    ids, complaint = [job_id(reference) for reference in references], ""
    for first in range(0, len(ids), _AT_ONCE):
        try:
            run(*command, *ids[first : first + _AT_ONCE])
        except Refused as error:
            complaint = str(error)
    return complaint


def _refusal(verb: str, jobs: Collection[SlurmJob], complaint: str) -> Refused:
    why = complaint.rpartition("\n")[2] or "it gave no reason"
    return Refused(f"Slurm did not {verb} job {some([job.id for job in jobs])}: {why}")
