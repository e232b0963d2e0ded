"""Groups runs into jobs. A requeued job has several runs, overlapping exports repeat runs, and ids get reused."""

from dataclasses import dataclass
from operator import attrgetter

from fairgpu.importers.records import REPEATED, UNFINISHED, Run
from fairgpu.units import HOUR, count


@dataclass(slots=True)
class Job:
    id: str
    runs: list[Run]  # The earliest is first.
    pool: str = ""  # These three are filled in once the cluster is known.
    nodes: int = 0
    gpus: float = 0

    @property
    def last(self) -> Run:
        """The run that gives the job its size and its limit."""
        return self.runs[-1]

    @property
    def submit(self) -> int:
        """The first run's submit time. Slurm gives each later run the time of its requeue instead."""
        return self.runs[0].submit

    @property
    def work(self) -> float:
        """The GPU time of all runs, in GPU-milliseconds."""
        return sum(run.work for run in self.runs)


def join_runs(runs: list[Run], assumed: list[str]) -> list[Job]:
    now = max(run.ends for run in runs)
    now = max(now, *(source.latest or now for source in {run.source for run in runs}))
    jobs: list[Job] = []
    latest: dict[str, Job] = {}  # by the id in the file
    ids, reused = {run.id for run in runs}, 0
    for run in sorted(runs, key=attrgetter("begins")):
        if run.duration is None:
            run.duration = now - run.begins
        job = latest.get(run.id)
        if job and _same_run(job.last, run):
            if (not run.running, run.ends) > (not job.last.running, job.last.ends):  # a later export saw more of it
                run, job.runs[-1] = job.last, run
            run.skip(REPEATED)
        elif job and _follows(job.last, run):
            job.runs.append(run)
        else:
            reused += job is not None
            jobs.append(Job(run.id if run.id and not job else _new_id(run, ids), [run]))
            if run.id:
                latest[run.id] = jobs[-1]
    for run in (run for job in jobs for run in job.runs):
        if run.guess:
            run.adjust(run.guess, run.work)
        if run.running:
            run.adjust(UNFINISHED, run.work)
    if requeued := sum(len(job.runs) > 1 for job in jobs):
        assumed.append(f"Requeued: {count(requeued, 'job')}, each submitted once, with the work of all its runs.")
    if running := sum(job.last.running for job in jobs):
        assumed.append(f"Still running at the export: {count(running, 'job')}, each with the work done until then.")
    if reused:
        assumed.append(f"Ids: {count(reused, 'job')} had the id of a different job, and got '#' and a line number.")
    return jobs


def _same_run(a: Run, b: Run) -> bool:
    return (a.begins, a.user, a.gpus, a.gpu_type) == (b.begins, b.user, b.gpus, b.gpu_type)


def _follows(earlier: Run, later: Run) -> bool:
    """An hour of overlap is allowed, for the night on which the clocks go back."""
    return earlier.user == later.user and earlier.begins < later.begins >= earlier.ends - HOUR


def _new_id(run: Run, taken: set[str]) -> str:
    first = name = f"{run.id}#{run.line}" if run.id else str(run.line)
    number = 1
    while name in taken:
        number += 1
        name = f"{first}#{number}"
    taken.add(name)
    return name
