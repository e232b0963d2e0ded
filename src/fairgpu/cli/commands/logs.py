"""`fairgpu logs` and `fairgpu wait`, which follow jobs."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby

import click

from fairgpu.cli import describe
from fairgpu.cli.following import Holds, Printer, tell_outage
from fairgpu.cli.params import JOB, job_ids, json_option, recent_job
from fairgpu.cli.text import clock, print_json, say, tell, wants_json
from fairgpu.client.transport import Transport
from fairgpu.client.watch import Step, get_job, only_data, read_output, until_ended


@click.command()
@click.argument("id", type=JOB, shell_complete=recent_job)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job (or the attempt) ends.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Only this attempt.")
@click.option("--rank", type=click.IntRange(0), metavar="N", help="This node's output (default 0).")
@json_option
def logs(id: int | str, follow: bool, attempt: int | None, rank: int | None) -> None:
    """Print a job's output, attempt by attempt.

    The job's stdout and stderr both go to stdout. Headings between attempts or an array's tasks go to stderr, as
    do warnings about output that the log has dropped.

    \b
    Examples:
      fairgpu logs 7
      fairgpu logs -f 7
      fairgpu logs --rank 1 7
      fairgpu logs --attempt 2 7 | tail
    """
    transport = Transport()
    job = get_job(transport, id)
    if not job["attempts"] and not job["tasks"]:
        tell(f"Job {id} never started." if job["ended"] else f"Job {id} has not started: {describe.status(job)}")
    elif job["tasks"] and job["state"] == "queued":
        tell(describe.now(job))
    if rank is None and job["nodes"] > 1 and (job["command"] or not job.get("reference")):
        tell(describe.other_ranks(job), "cyan")
    rank = rank or 0
    steps = read_output(transport, job, attempt, rank, follow, tell_outage)
    by_attempt = groupby(_begun(steps), lambda step: (step.job["array_index"], step.attempt))
    if wants_json():
        texts = ((key, b"".join(only_data(group)).decode(errors="replace")) for key, group in by_attempt)
        print_json(
            [
                {"attempt": number, "rank": rank, "text": text} | ({"index": index} if job["tasks"] else {})
                for (index, number), text in texts
            ]
        )
        return
    printer = Printer()
    for _, group in by_attempt:
        first = next(group)
        if job["tasks"] or (attempt is None and len(first.job["attempts"]) > 1):
            task = f"task {describe.label(first.job)}, " if job["tasks"] else ""
            this = first.job["attempts"][first.attempt - 1]
            tell(f"--- {task}attempt {first.attempt}, started {clock(this['start'])}: {this['outcome']} ---", "cyan")
        for step in chain([first], group):
            printer.print(step)


def _begun(steps: Iterable[Step]) -> Iterator[Step]:
    holds = Holds()
    for step in steps:
        if step.attempt <= len(step.job["attempts"]):
            yield step
        else:
            holds.watch(step.job)


@click.command()
@job_ids
@json_option
def wait(ids: tuple[int | str, ...]) -> None:
    """Wait for jobs to end. Exit with 0 only if all succeeded.

    It survives restarts of the server. Ctrl-C stops waiting and leaves the jobs alone.

    \b
    Examples:
      fairgpu wait 7 8 9 && echo all done
    """
    transport = Transport()
    jobs = [get_job(transport, id) for id in dict.fromkeys(ids)]  # Refuse a wrong id now, not hours later.
    for index, job in enumerate(jobs):
        jobs[index] = job = until_ended(transport, job, tell=tell_outage, watch=Holds().watch)
        if not wants_json():
            say(describe.ending(job))
    if wants_json():
        print_json(jobs)
    click.get_current_context().exit(0 if all(job["state"] == "succeeded" for job in jobs) else 1)
