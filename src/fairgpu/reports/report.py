"""Builds a report: runs the queries, and adds each answer to the whole period and to its day or week."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate, chain
from typing import Literal, TypeVar

from fairgpu import wire
from fairgpu.core.budgets import parent_of, within
from fairgpu.core.constraints import Names
from fairgpu.core.policy import Policy
from fairgpu.errors import BadInput, NotFound, did_you_mean
from fairgpu.figures.series import Series, Steps
from fairgpu.figures.tally import owed
from fairgpu.health.repairs import repairs_between
from fairgpu.reports.capacity import Capacity
from fairgpu.reports.period import UNDIVIDED, Period
from fairgpu.reports.queries import Cuts, Demand, History, Notices, Use, WaitRun, beginning
from fairgpu.reports.users import by_user
from fairgpu.slurm.accounts import ROOT
from fairgpu.state.clock import iso
from fairgpu.store.activity import added
from fairgpu.store.store import Store
from fairgpu.telemetry.tables import by_budget
from fairgpu.units import DAY, HOUR, MINUTE, SECOND

T = TypeVar("T")
By = Literal["day", "week", "user"]
LENGTHS = {"day": DAY, "week": 7 * DAY}
A_MONDAY = 4 * DAY
MAX_CORES = 3
MAX_PERIODS = 400
MAX_SHORT_HOURS = 5000
VIOLATIONS_KEPT = 10


def report(
    store: Store, policy: Policy, since: int, until: int, pool: str | None, budget: str | None, by: By | None
) -> wire.Report:
    """Report on the time from `since`, or from the beginning of the history if that is later, to `until`."""
    with store.reading() as db:
        first = beginning(db) or until - 1
        if until <= first:
            raise BadInput(f"the history begins at {iso(first)}, after that period: give a later --until")
        built = _Report(History(db, max(since, first), until, pool, budget, policy.debug_runtime), by, policy.window)
        built.read(store)
        users = built.users() if by == "user" else {}
    shown = built.budgets()
    periods = [period.figures(shown) for period in _releasing_gil(built.periods)]
    return wire.Report(**built.whole.figures(shown), pool=pool, budget=budget, periods=periods, users=users)


class _Report:
    def __init__(self, history: History, by: By | None, window: int) -> None:
        self._history, self._trees = history, list(history.trees())
        self._check_names()
        hours = Steps.aligned(history.since, history.until, _hour(window, history.until - history.since), 0)
        if by in LENGTHS:
            steps = Steps.aligned(history.since, history.until, LENGTHS[by], A_MONDAY)
        else:  # One step covers the whole period.
            steps = Steps(history.since, history.until, len(hours) * hours.length, hours.origin)
        self._hours, self._steps = hours, steps
        if len(steps) > MAX_PERIODS:
            raise BadInput(f"that makes {len(steps):,} {by}s, and the limit is {MAX_PERIODS}: give a shorter --since")
        self.whole = Period(history.since, history.until)
        self.periods = [Period(*steps.bounds(index)) for index in range(len(steps)) if by in LENGTHS]

    def read(self, store: Store) -> None:
        """The long queries run side by side. They need no common snapshot, since nothing after `until` counts."""
        hours, steps = (Cuts(each.origin, each.length) for each in (self._hours, self._steps))

        def ask(query: Callable[[History], T]) -> T:
            with store.reading() as db:
                return query(replace(self._history, db=db))

        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MAX_CORES), "report") as threads:
            use = threads.submit(ask, lambda history: list(history.use(steps)))
            waits = threads.submit(ask, lambda history: list(_releasing_gil(history.waits(hours))))
            demand = threads.submit(ask, lambda history: list(history.demand(hours)))
            capacity = threads.submit(ask, Capacity)
            notices = threads.submit(ask, lambda history: list(history.preemptions(steps)))
        self._capacity = capacity.result()
        self._add_nodes(self._capacity)
        self._add_claims(self._capacity, demand.result())
        self._add_use(use.result())
        self._add_waits(waits.result())
        self._add_preemptions(notices.result())
        self._add_hardware()

    def users(self) -> dict[str, wire.UserFigures]:
        return by_user(self._history, self._capacity, self._trees, self._hours)

    def budgets(self) -> dict[str, bool]:
        """The budgets to show, parents first, each with whether it had been removed by the end."""
        last = self._trees[-1].claims("")
        # Every Slurm has the account root, which is shown only if it was used or had a claim.
        is_idle = not (self._history.budget or any(last[path] or path != ROOT for path in last if within(path, ROOT)))
        listed = (path for path in last if not (path == ROOT and is_idle))
        paths = [*listed, *self.whole.accounts, *(path for path, claim in self.whole.claims.items() if claim)]
        parents = {parent_of(path) for path in in_tree_order(paths)}
        used = (path for path, own in self.whole.accounts.items() if own.owed or own.received or own.spare)
        paths += [f"{path}/{UNDIVIDED}" for path in used if path in parents]
        return {path: path not in last for path in in_tree_order(paths) if self._covers(path)}

    def _check_names(self) -> None:
        pool, budget, pools = self._history.pool, self._history.budget, self._history.pools()
        if pool is not None and pool not in pools:
            raise NotFound(f"there was no pool {pool[:100]!r} in that period. {did_you_mean(pool, pools)}")
        if budget is not None and not any(budget in version.claims("") for version in self._trees):
            hint = did_you_mean(budget, list(self._trees[-1].claims("")))
            raise NotFound(f"there was no budget {budget[:200]!r} in that period. {hint}")

    def _add_nodes(self, capacity: Capacity) -> None:
        installed = Series(self._steps, (span for spans in capacity.installed.values() for span in spans))
        out = Series(self._steps, capacity.out_of_service)
        for index, (all_of_it, lost) in enumerate(zip(installed.totals(), out.totals(), strict=True)):
            for period in self._both(index):
                period.tally.installed += all_of_it
                period.tally.out_of_service += lost
        for namespace, spans in sorted(capacity.bypassing.items()):
            for index, held in enumerate(Series(self._steps, spans).totals()):
                for period in self._both(index) if held else ():
                    period.bypassing[namespace] += held
        for began, left in capacity.drains:
            for period in self._at(left - 1):
                period.tally.longest_drain = max(period.tally.longest_drain, left - began)

    def _add_claims(self, capacity: Capacity, changes: list[Demand]) -> None:
        hours, steps = self._hours, self._steps
        demand: defaultdict[tuple[str, str], dict[Names, list[tuple[int, int, int]]]] = defaultdict(dict)
        for pool, budget, names, hour, centigpus, moment in _releasing_gil(changes, every=200):
            demand[pool, budget].setdefault(names, []).append((hour, centigpus, moment))
        parts = [slice(hours.index(a), hours.index(b - 1) + 1) for a, b in map(steps.bounds, range(len(steps)))]
        for pool in list(capacity.installed):
            for path, claim in _releasing_gil(capacity.claims(pool, self._trees, hours)):
                wanted = capacity.usable(pool, demand[pool, path], hours) if (pool, path) in demand else None
                for index, part in enumerate(parts):
                    for period in self._both(index):
                        period.claims[path] += sum(claim[part])
                        if wanted:
                            period.accounts[path].owed += owed(wanted[part], claim[part])

    def _add_use(self, use: list[Use]) -> None:
        for index, budget, held, received, running, lost, lost_funded in _releasing_gil(use, every=20):
            for period in self._both(index):
                period.tally.held += held
                period.tally.useful += running - lost
                period.accounts[budget].received += received / HOUR
                period.accounts[budget].spare += (held - received) / HOUR
                period.accounts[budget].lost_funded += lost_funded / HOUR
                period.accounts[budget].lost_spare += (lost - lost_funded) / HOUR

    def _add_waits(self, runs: list[WaitRun]) -> None:
        for hour, kind, run in _releasing_gil(runs, every=100):
            for period in self._at(self._hours.bounds(hour)[0]):
                period.tally.waits.setdefault(kind, []).append(run)

    def _add_preemptions(self, preemptions: list[Notices]) -> None:
        for index, cause, kind, notices, broken in preemptions:
            for period in self._both(index):
                period.tally.preemptions += notices
                period.by_cause[cause] += notices
                period.by_class[kind] += notices
                period.violations += broken
        if not self.whole.violations:
            return
        for job, notice in self._history.violations(VIOLATIONS_KEPT):
            for period in self._at(notice):
                period.first_violations.append(f"job {job} is stopped at {iso(notice)}, inside its minimum runtime")

    def _add_hardware(self) -> None:
        history = self._history
        for repair in repairs_between(history.db, history.since, history.until):
            if repair.drained is None or history.pool not in (None, repair.pool):
                continue
            if history.since <= repair.drained < history.until:
                for period in self._at(repair.drained):
                    period.repairs.append(repair)
        for index in range(len(self._steps)):
            for (pool, budget), sums in by_budget(history.db, *self._steps.bounds(index)).items():
                if history.pool in (None, pool) and self._covers(budget):
                    for period in self._both(index):
                        period.accounts[budget].activity = added([period.accounts[budget].activity, sums])

    def _both(self, index: int) -> list[Period]:
        return [self.whole, *self.periods[index : index + 1]]

    def _at(self, moment: int) -> list[Period]:
        return self._both(self._steps.index(moment))

    def _covers(self, path: str) -> bool:
        return self._history.budget is None or within(path, self._history.budget)


def in_tree_order(paths: list[str]) -> list[str]:
    """These paths and their parents. Parents come first, and siblings in the order in which they first appear."""
    place = {path: n for n, path in enumerate(dict.fromkeys(chain(*map(_lineage, paths))))}
    return sorted(place, key=lambda path: [place[above] for above in _lineage(path)])


def _lineage(path: str) -> Iterator[str]:
    return accumulate(path.split("/"), lambda parent, name: f"{parent}/{name}")


def _hour(window: int, period: int) -> int:
    """The step in which owed time is computed. It is an hour, unless the policy's window is shorter than that."""
    least = max(window * HOUR / Policy().window, period / MAX_SHORT_HOURS) if window < HOUR else HOUR
    return next((step for step in (SECOND // 10, SECOND, 10 * SECOND, MINUTE, 10 * MINUTE) if step >= least), HOUR)


def _releasing_gil(items: Iterable[T], every: int = 1) -> Iterator[T]:
    """Let the controller's thread run now and then. Otherwise it waits 5 ms for the GIL after every system call."""
    for number, item in enumerate(items):
        if not number % every:
            time.sleep(0)
        yield item
