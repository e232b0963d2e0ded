"""Checks a simulated schedule against its scenario, from who held what and when. It asks the core nothing."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from fairgpu.core.model import Outcome
from fairgpu.figures.history import AttemptRecord, History, JobRecord
from fairgpu.sim.scenario import Scenario, SimJob
from fairgpu.units import AT_NOTICE, HOUR, SECOND, WHOLE, from_centigpus


def violations(scenario: Scenario, history: History) -> list[str]:
    return list(_Check(scenario, history).run())


class _Check:
    def __init__(self, scenario: Scenario, history: History) -> None:
        self.scenario, self.history = scenario, history
        self.on_node: defaultdict[str, list[tuple[JobRecord, AttemptRecord]]] = defaultdict(list)
        for job in history.jobs:
            for attempt in job.attempts:
                for node in attempt.nodes:
                    self.on_node[node].append((job, attempt))
        self.deaths = {(fault.node, fault.at) for fault in scenario.faults if fault.kind == "dead"}
        self.pools = {node.name: node.pool for node in scenario.nodes}
        self.claim = cache(scenario.budgets.claim)
        self.spending = cache(lambda budget, pool: _Spending(history, budget, pool))

    def run(self) -> Iterator[str]:
        yield from self._capacity()
        yield from self._outages()
        attempts = {job.id: job.attempts for job in self.history.jobs}
        for job in self.scenario.jobs:
            for problem in self._job(job, attempts.get(job.id, [])):
                yield f"job {job.id} {problem}"

    def _capacity(self) -> Iterator[str]:
        for node in self.scenario.nodes:
            changes = [c for job, a in self.on_node[node.name] for c in ((a.start, job.gpus), (a.end, -job.gpus))]
            held = 0
            for at, change in sorted(changes):
                held += round(change * WHOLE)
                if held > node.gpus * WHOLE:
                    yield f"node {node.name} holds {from_centigpus(held)} GPUs at {_seconds(at)}"

    def _outages(self) -> Iterator[str]:
        for fault in self.scenario.faults:
            attempts = self.on_node[fault.node]
            empty = max([fault.at, *(a.end for _, a in attempts if a.start < fault.at)])
            for job, attempt in attempts:
                if fault.at <= attempt.start < empty + fault.repair_time:
                    yield f"job {job.id} starts on {fault.node} while it is out of service"
                elif fault.kind == "dead" and attempt.start < fault.at < attempt.end:
                    yield f"job {job.id} runs on {fault.node} after it died"

    def _job(self, job: SimJob, attempts: list[AttemptRecord]) -> Iterator[str]:
        free_at, done, completed = job.submit, 0, False
        for attempt in attempts:
            if completed or attempt.start < free_at:
                yield f"starts at {_seconds(attempt.start)}, before its submission or last attempt's end"
            yield from self._attempt(job, attempt)
            free_at, completed = attempt.end, attempt.outcome is Outcome.COMPLETED
            done += self._work_kept(job, attempt)
        if done > job.duration or (completed and done < job.duration):
            yield f"works {_seconds(done)} s but needs {_seconds(job.duration)} s"

    def _attempt(self, job: SimJob, attempt: AttemptRecord) -> Iterator[str]:
        start, notice, end = attempt.start, attempt.notice, attempt.end
        if not len(set(attempt.nodes)) == len(attempt.nodes) == job.nodes:
            yield f"does not run whole at {_seconds(start)}"
        if any(self.pools.get(node) != job.pool for node in attempt.nodes):
            yield f"runs outside its pool at {_seconds(start)}"
        if notice is not None and notice < start + job.min_runtime and self._is_funded(job, start):
            yield f"is stopped at {_seconds(notice)}, inside its minimum runtime"
        if attempt.outcome is Outcome.RUNNING:
            if end < self.scenario.until:
                yield f"vanishes at {_seconds(end)}"
        elif attempt.outcome is not Outcome.COMPLETED and not self._left_in_time(attempt) and not self._died(attempt):
            yield f"is not given its stop time at {_seconds(end)}"

    def _left_in_time(self, attempt: AttemptRecord) -> bool:
        return attempt.notice is not None and attempt.end == attempt.notice + self.scenario.stop_time

    def _died(self, attempt: AttemptRecord) -> bool:
        return any((node, attempt.end) in self.deaths for node in attempt.nodes)

    def _work_kept(self, job: SimJob, attempt: AttemptRecord) -> int:
        begins = attempt.start + (self.scenario.restart_time if attempt.number > 1 else 0)
        work = max(0, (attempt.end if attempt.notice is None else attempt.notice) - begins)
        if attempt.outcome in (Outcome.COMPLETED, Outcome.RUNNING):
            return work
        if job.saves:
            return work // job.saves * job.saves
        return work if job.saves == AT_NOTICE and self._left_in_time(attempt) else 0

    def _is_funded(self, job: SimJob, at: int) -> bool:
        """Whether the job's budget had a share, and had not spent its max_gpu_hours."""
        since = max(0, at - self.scenario.policy.window)
        return self.claim(job.budget, job.pool) > 0 and all(
            (spent := self.spending(budget.path, job.pool)).until(at) - spent.until(since) < round(cap * HOUR) * WHOLE
            for budget in self.scenario.budgets.lineage(job.budget)
            if (cap := budget.max_gpu_hours) is not None
        )


class _Spending:
    """The funded time of a budget and those below it, in centigpus and milliseconds."""

    def __init__(self, history: History, budget: str, pool: str) -> None:
        changes = sorted(
            change
            for job in history.jobs
            if job.pool == pool and f"{job.budget}/".startswith(f"{budget}/")
            for attempt in job.attempts
            for change in ((attempt.start, round(job.size * WHOLE)), (attempt.funded_to, -round(job.size * WHOLE)))
        )
        self._steps = [(0, 0, 0)]  # Each step has a time, the GPU time until then, and the GPUs held from then.
        for at, change in changes:
            before, total, gpus = self._steps[-1]
            self._steps.append((at, total + gpus * (at - before), gpus + change))

    def until(self, at: int) -> int:
        before, total, gpus = self._steps[bisect_right(self._steps, at, key=lambda step: step[0]) - 1]
        return total + gpus * (at - before)


def _seconds(ms: int) -> str:
    return f"{ms / SECOND:.0f}"
