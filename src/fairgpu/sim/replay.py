"""Turns a live server's history into a scenario."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from statistics import median

from fairgpu.core.budgets import BudgetTree
from fairgpu.core.model import Attempt, Job, Outcome
from fairgpu.core.policy import Policy
from fairgpu.errors import BadInput
from fairgpu.figures.history import AttemptRecord, History, JobRecord
from fairgpu.sim.scenario import Scenario, SimJob, SimNode
from fairgpu.units import AT_NOTICE, count, format_duration, from_centigpus

Past = tuple[Job, list[Attempt]]


def replay(
    history: list[Past], nodes: Iterable[SimNode], tree: BudgetTree, policy: Policy, now: int
) -> tuple[Scenario, list[str]]:
    """The scenario, and notes on what was assumed and left out."""
    nodes = tuple(node for node in nodes if node.gpus)
    skipped: Counter[str] = Counter()
    kept = []
    for job, attempts in _by_payer(history):
        if cause := _cause_to_skip(job, nodes, tree, has_duration=bool(attempts)):
            skipped[cause] += 1
        else:
            kept.append((job, attempts))
    left_out = _left_out(skipped)
    if not kept:
        raise BadInput(" ".join(["no job has run on a GPU in that period.", *left_out, "Try a longer --since"]))

    kept.sort(key=lambda past: past[0].submitted + past[0].delay)
    zero = min(job.submitted for job, _ in kept)
    pools = {node.pool for node in nodes}
    scenario = Scenario(
        name="export",
        nodes=nodes,
        budgets=BudgetTree(
            replace(b, pool_shares={p: s for p, s in b.pool_shares.items() if p in pools}) for b in tree
        ),
        policy=policy,
        jobs=tuple(_sim_job(job, attempts, _worked(attempts, zero, now), policy, zero) for job, attempts in kept),
        faults=(),
        until=max(now - zero, 1),
        stop_time=_stop_time(kept),
    )
    notes = [
        f"{count(len(kept), 'job')} over {format_duration(scenario.until)}, on today's nodes, budgets and policy.",
        "A job's duration is the time that its attempts ran before any notice, less the work that stops threw away. "
        "If it has not completed, it is the furthest that the job got.",
        *_unsaving(scenario.jobs),
        "stop_time is the median from notice to exit. Restarts, CPUs, memory and drains are not modelled.",
    ]
    return scenario, notes + left_out


def demand(
    history: list[Past], nodes: Iterable[SimNode], trees: Sequence[BudgetTree], policy: Policy, start: int, now: int
) -> tuple[Scenario, list[str]]:
    """What was asked for since `start` and can be replayed under each of the trees, with notes. It may have no jobs.

    Unlike `replay` it counts unfinished jobs as wanting more, or a starved budget would seem to have asked for nothing.
    """
    nodes = tuple(node for node in nodes if node.gpus)
    zero = max(start, min((job.submitted for job, _ in history), default=now))
    until = max(now - zero, 1)
    skipped: Counter[str] = Counter()
    jobs, unfinished = [], 0
    for job, attempts in _by_payer(history):
        causes = [_cause_to_skip(job, nodes, tree) for tree in trees]
        if job.ended is not None and not attempts:
            causes.append("ended without ever starting")
        elif job.ineligible and not attempts:
            causes.append("waited for a release, another job or a turn in an array")
        if cause := next(filter(None, causes), None):
            skipped[cause] += 1
            continue
        worked = _worked(attempts, zero, now)
        if job.ended is None:
            unfinished += 1
            worked += _still_wanted(job, until)
        if worked:
            jobs.append(_without_frequent_saves(_sim_job(job, attempts, worked, policy, zero), policy))
    jobs.sort(key=lambda job: job.submit)
    notes = _unsaving(jobs) + _left_out(skipped)
    if unfinished:
        assumption = (
            "are assumed to want their GPUs to the end, or for their timeout: if they are shorter, so are gains"
        )
        notes.insert(0, f"Jobs that are still queued or running ({unfinished:,}) {assumption}.")
    return Scenario("what-if", nodes, trees[0], policy, tuple(jobs), (), until, stop_time=_stop_time(history)), notes


def as_it_was(
    history: list[Past], nodes: Iterable[SimNode], tree: BudgetTree, policy: Policy, since: int, now: int
) -> tuple[Scenario, History, list[str]]:
    """The work that was done, both as a scenario and as it really ran, with notes. One window warms the replay up.

    Jobs that still wait for their first start count too, or a starved budget would seem to have had all it was owed.
    """
    nodes = tuple(node for node in nodes if node.gpus)
    zero = max(since - policy.window, min((job.submitted for job, _ in history), default=now))
    until = max(now - zero, 1)
    skipped: Counter[str] = Counter()
    pairs = []
    for job, attempts in _by_payer([(job, sorted(runs, key=lambda run: run.start)) for job, runs in history]):
        waits = not (attempts or job.ineligible) and job.ended is None
        if cause := _cause_to_skip(job, nodes, tree, has_duration=bool(attempts) or waits):
            skipped[cause] += (job.ended or now) > since
        elif worked := _still_wanted(job, until) if waits else _worked(attempts, zero, now):
            wish = _without_frequent_saves(_sim_job(job, attempts, worked, policy, zero), policy)
            funded = wish.min_runtime > 0 and tree.claim(wish.budget, wish.pool) > 0
            real = JobRecord(
                *(wish.id, wish.budget, wish.user, wish.pool, wish.tag, wish.nodes, wish.gpus, funded),
                *(wish.submit, wish.duration, None if job.ended is None else job.ended - zero),
                [_real_attempt(attempt, funded, zero, now) for attempt in attempts],
            )
            pairs.append((wish, real))
    if not any(real.attempts and (real.end is None or real.end > since - zero) for _, real in pairs):
        raise BadInput(
            " ".join(["no job has run on a GPU in that period.", *_left_out(+skipped), "Try a longer --since"])
        )
    pairs.sort(key=lambda pair: pair[0].submit)
    wishes, measure_from = tuple(wish for wish, _ in pairs), max(since - zero, 0)
    stop_time = _stop_time(history) or policy.max_spare_grace
    scenario = Scenario("what-if", nodes, tree, policy, wishes, (), until, measure_from, stop_time, policy.small_loss)
    past = History(measure_from, until, tree, {node.name: node for node in nodes}, [real for _, real in pairs], ())
    waiting = sum(not real.attempts for _, real in pairs)
    note = f"Jobs that have yet to start ({waiting:,}) are assumed to want their GPUs to the end, or for their timeout."
    return scenario, past, [note] * bool(waiting) + _left_out(+skipped)


def _real_attempt(attempt: Attempt, funded: bool, zero: int, now: int) -> AttemptRecord:
    start, end = max(attempt.start - zero, 0), max((attempt.end or now) - zero, 0)
    was_stopped = attempt.outcome in (Outcome.PREEMPTED, Outcome.DRAINED)  # An engine's own stops have no notice.
    stopped = end if attempt.notice is None else max(attempt.notice - zero, 0)
    return AttemptRecord(
        *(attempt.number, tuple(attempt.slots), start, end, attempt.outcome, stopped if was_stopped else None, None),
        *(start, max((stopped if was_stopped else end) - attempt.lost, start), end if funded else start),
    )


def _by_payer(history: list[Past]) -> Iterator[Past]:
    """A job that changed its pool or its budget is replayed as one job for each."""
    for job, attempts in history:
        runs = [list(run) for _, run in groupby(attempts, key=lambda attempt: (attempt.pool, attempt.budget))]
        if not runs:
            yield job, []
        for index, run in enumerate(runs):
            part = replace(job, request=replace(job.request, pool=run[0].pool, budget=run[0].budget))
            if index > 0:
                part.submitted, part.delay = runs[index - 1][-1].end or job.submitted, 0
            if index < len(runs) - 1:
                part.ended = run[-1].end
            yield part, run


def _stop_time(history: list[Past]) -> int:
    stops = [
        a.end - a.notice for _, attempts in history for a in attempts if a.end is not None and a.notice is not None
    ]
    return max(round(median(stops)), 0) if stops else 0


def _worked(attempts: list[Attempt], zero: int, now: int) -> int:
    """The work that the job is known to need since `zero`. Work that it had to repeat counts once."""
    kept = furthest = 0
    for attempt in attempts:
        stopped = min(time for time in (attempt.notice, attempt.end, now) if time is not None)
        ran = max(stopped - max(attempt.start, zero), 0)
        furthest = max(furthest, kept + ran)
        kept += max(ran - attempt.lost, 0)
    # A job that lost all its work at every stop has kept nothing, but it still asked for something.
    return kept if attempts and attempts[-1].outcome is Outcome.COMPLETED else furthest


def _still_wanted(job: Job, until: int) -> int:
    """Nobody knows how long an unfinished job will run, so it is assumed to reach its timeout or the replay's end."""
    return job.request.timeout or until


def _without_frequent_saves(job: SimJob, policy: Policy) -> SimJob:
    """A job that saves this often can be stopped at any time, and playing each save would make a preview slow."""
    return replace(job, saves=AT_NOTICE) if job.saves and job.saves <= policy.small_loss else job


def _unsaving(jobs: Iterable[SimJob]) -> list[str]:
    unsaving = sum(job.saves is None for job in jobs)
    note = f"Jobs that have neither said nor shown that they save ({unsaving:,}) are assumed to lose all at a stop."
    return [note] if unsaving else []


def _left_out(skipped: Counter[str]) -> list[str]:
    return [f"Left out {count(jobs, 'job')} that {cause}." for cause, jobs in skipped.items()]


def _cause_to_skip(job: Job, nodes: tuple[SimNode, ...], tree: BudgetTree, has_duration: bool = True) -> str | None:
    request = job.request
    if not request.size:
        return "used no GPU"
    if not has_duration:
        return "never started, and so had no known duration"
    if request.budget not in tree or tree.children(request.budget):
        return "had a budget which has since been removed or divided"
    too_large = any(b.max_gpus is not None and request.size > b.max_gpus for b in tree.lineage(request.budget))
    nodes_that_fit = sum(node.pool == request.pool and node.gpus >= request.each.devices for node in nodes)
    return "would no longer fit" if too_large or nodes_that_fit < request.nodes else None


def _sim_job(job: Job, attempts: list[Attempt], worked: int, policy: Policy, zero: int) -> SimJob:
    request = job.request
    return SimJob(
        id=f"{job.label}.{attempts[0].number}" if attempts and attempts[0].number > 1 else job.label,
        submit=max(job.submitted + job.delay - zero, 0),
        budget=request.budget,
        user=request.user,
        pool=request.pool,
        nodes=request.nodes,
        gpus=from_centigpus(request.each.centigpus),
        duration=worked,
        min_runtime=min(request.min_runtime, policy.max_min_runtime),
        tag=_tag(job, policy),
        priority=request.priority,
        saves=job.saves,
    )


def _tag(job: Job, policy: Policy) -> str:
    if not job.request.min_runtime:
        return "spare"
    if job.request.is_large_gang:
        return "large"
    return "debug" if job.request.nodes == 1 and job.request.min_runtime <= policy.debug_runtime else "train"
