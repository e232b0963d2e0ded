"""The figures of a history that is held in memory. Results are in seconds, GPU-hours and fractions."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from fairgpu.figures.history import History, JobRecord, Span
from fairgpu.figures.series import gpu_time_by_step
from fairgpu.figures.tally import Delivery, Headlines, Tally, owed, spread
from fairgpu.units import HOUR
from fairgpu.wire import Waits


class Score(Headlines):
    served: dict[str, float]
    budgets: dict[str, Delivery]


def score(history: History) -> Score:
    tally = Tally(
        installed=history.pools.total() * (history.until - history.since),
        out_of_service=sum(gpus * history.measured(start, end) for start, end, gpus in out_of_service(history)),
        longest_drain=max((outage.empty - outage.start for outage in history.outages), default=0),
    )
    waits: defaultdict[str, list[int]] = defaultdict(list)
    offered: defaultdict[str, float] = defaultdict(float)
    served: defaultdict[str, float] = defaultdict(float)
    for job in history.jobs:
        tag = job.tag or "untagged"
        for attempt in job.attempts:
            tally.held += job.size * history.measured(attempt.start, attempt.end)
            tally.useful += job.size * history.measured(attempt.work_from, attempt.work_to)
            tally.preemptions += attempt.notice is not None and attempt.notice >= history.since
            served[tag] += job.size * (attempt.work_to - attempt.work_from)
        if job.submit < history.until:
            offered[tag] += job.size * min(job.duration, history.until - job.submit)
        if history.since <= job.submit < history.until:
            waits[tag].append(wait(job, history))
    tally.waits = {tag: [sorted(times)] for tag, times in waits.items()}

    budgets = deliveries(history)
    return Score(
        **tally.headlines(budgets.values()),
        served={tag: served[tag] / offered[tag] for tag in sorted(offered) if offered[tag]},
        budgets=budgets,
    )


def wait(job: JobRecord, history: History) -> int:
    """The time until the job's first start. A job that never started has waited until the end."""
    if job.attempts:
        return job.attempts[0].start - job.submit
    return (history.until if job.end is None else job.end) - job.submit


def work_lost(job: JobRecord, history: History) -> float:
    """The GPU-milliseconds of the period whose progress a stop threw away."""
    return job.size * sum(history.measured(attempt.work_to, attempt.stopped) for attempt in job.attempts)


def deliveries(history: History) -> dict[str, Delivery]:
    """Each leaf is owed, hour by hour and pool by pool, the smaller of its claim and its funded demand."""
    capacity = history.pools
    budgets = {
        leaf.path: Delivery(owed=0.0, received=0.0, lost_funded=0.0, lost_spare=0.0)
        for leaf in history.budgets.leaves()
    }
    demand: defaultdict[tuple[str, str], list[Span]] = defaultdict(list)
    for job in history.jobs:
        budgets[job.budget]["lost_funded" if job.funded else "lost_spare"] += work_lost(job, history) / HOUR
        if job.funded:
            demand[job.budget, job.pool].append(
                Span(job.submit, history.until if job.end is None else job.end, job.size)
            )
            held = sum(history.measured(attempt.start, attempt.end) for attempt in job.attempts)
            budgets[job.budget]["received"] += job.size * held / HOUR
    for (budget, pool), spans in demand.items():
        claim = history.budgets.claim(budget, pool) * capacity[pool] * HOUR
        hours = gpu_time_by_step(spans, history.since, history.until, HOUR)
        budgets[budget]["owed"] += owed(hours, [claim] * len(hours))
    return budgets


def out_of_service(history: History) -> Iterator[Span]:
    """The GPUs of nodes in an outage, and as negative spans, what jobs still held there."""
    outages: defaultdict[str, list[Span]] = defaultdict(list)
    for outage in sorted(history.outages, key=lambda outage: outage.start):
        spans = outages[outage.node]
        start = max(outage.start, spans[-1].end) if spans else outage.start  # Overlaps count once.
        spans.append(Span(start, max(start, outage.end), history.nodes[outage.node].gpus))
        yield spans[-1]
    for job in history.jobs if outages else ():
        for attempt in job.attempts:
            for node in attempt.nodes:
                for start, end, _ in outages.get(node, ()):
                    if attempt.start < end and start < attempt.end:
                        yield Span(max(start, attempt.start), min(end, attempt.end), -job.gpus)


_LARGEST = (1, 4, 8, 32, 128)
_GROUPS = ("1 GPU", "2-4 GPUs", "5-8 GPUs", "9-32 GPUs", "33-128 GPUs", "Over 128 GPUs", "Spare, any size")


class SizeGroup(NamedTuple):
    jobs: int
    never_started: int
    wait: Waits


def waits_by_size(history: History) -> dict[str, SizeGroup]:
    """Waits by the size of the job, smallest first. Spare work is a group apart, since it was promised nothing."""
    groups = defaultdict(list)
    for job in history.jobs:
        if history.since <= job.submit < history.until:
            groups[_GROUPS[bisect_left(_LARGEST, job.size) if job.funded else -1]].append(job)
    return {
        name: SizeGroup(len(jobs), sum(not j.attempts for j in jobs), spread(sorted(wait(j, history) for j in jobs)))
        for name in _GROUPS
        if (jobs := groups[name])
    }
