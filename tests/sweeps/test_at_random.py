"""Random sweeps and pipelines, with restarts, against what their rules say should happen."""

import os
import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest
from sqlalchemy import func, select

from fairgpu.controller import jobs
from fairgpu.controller.jobs import job_views
from fairgpu.core.model import State
from fairgpu.errors import BadInput, Conflict
from fairgpu.store import schema
from fairgpu.units import HOUR, MINUTE
from tests.support.recount import check_indexes

SEEDS = range(3, 3 + int(os.environ.get("FAIRGPU_TEST_EXAMPLES", "1")))


class Story:
    def __init__(self, rig, seed, pardons):
        self.rig, self.dice, self.ids = rig, random.Random(seed), []
        self.pardons = pardons  # after one, how a job ended no longer tells what its dependents did
        self.used, self.wanted = Counter(), Counter()

    @property
    def lab(self):
        return self.rig.controller.lab

    def act(self):
        rig, dice = self.rig, self.dice
        live = [attempt for attempt in rig.executor.started if attempt not in rig.executor.ended]
        id = dice.choice([*self.lab.jobs, *self.lab.jobs.arrays, *self.ids[-1:]] or [None])
        match dice.randrange(14):
            case 0 | 1 | 2:
                self.submit()
            case 3 | 4 | 5 | 6 | 7 if live:
                rig.executor.end(dice.choice(live), status := dice.choice([0, 0, 0, 1, None]))
                rig.settle()
                if self.pardons and status:
                    rig.pardon(dice.choice("pq"))
            case 8 if id and dice.random() < 0.4:
                rig.do(lambda lab: jobs.cancel(lab.jobs, rig.admin, id))
            case 9 | 10 if id:
                rig.hold(id, dice.random() < 0.5)
            case 11 | 12 if id:
                changes = [{"priority": dice.randrange(3)}, {"budget": dice.choice("ab")}]
                rig.update(id, **dice.choice([*changes, {"min_runtime": dice.choice([0, MINUTE, HOUR])}]))

    def submit(self):
        dice = self.dice
        targets = dice.sample(self.ids[-4:], min(dice.choice([0, 0, 1, 2]), len(self.ids)))
        options = {
            "min_runtime": dice.choice([0, MINUTE, HOUR]),
            "pool": dice.choice(["p", "q", "p,q", "q,p"]),
            "array": dice.choice([None, None, "0-2", "0-3%2", "1,2%1"]),
            "after": tuple(f"{dice.choice(['', '', 'any:', 'failed:', 'each:'])}{id}" for id in targets),
            "hold": dice.random() < 0.1,
        }
        self.ids.append(self.rig.submit(dice.choice([0.5, 1, 2, 3, 4]), dice.choice("ab"), **options))

    def wait(self, span):
        """Nothing changes between two steps, so the ledgers can be kept by multiplying."""
        for job in self.lab.scheduler.jobs.values():
            key, hours = (job.request.pool, job.request.budget), job.request.size * span / HOUR
            if job.funded and job.attempt:
                self.used[key] += hours
            if job.funded and (job.attempt or not job.ineligible):
                self.wanted[key] += hours
        self.rig.wait(span)

    def check(self):
        scheduler = self.lab.scheduler
        check_indexes(scheduler)
        assert self.rig.ledger("used") == pytest.approx(dict(self.used))
        assert self.rig.ledger("wanted") == pytest.approx(dict(self.wanted))
        for job in scheduler.jobs.values():
            assert job.request.pool in (job.request.pools or [job.request.pool])
            assert not (job.ineligible and (job.attempt or job.reservation))
            if not self.pardons:
                assert bool(job.awaits) == (None in (verdicts := self.verdicts(job))) and False not in verdicts
            if not job.attempt and (job.held or job.awaits):
                assert job.ineligible
            elif job.ineligible:
                assert self.let_through(job.array) == self.lab.jobs.arrays[job.array].at_once
        for array in self.lab.jobs.arrays.values():
            assert self.let_through(array.id) <= (array.at_once or array.size)

    def let_through(self, array):
        return sum(job.array == array and not job.ineligible for job in self.lab.scheduler.jobs.values())

    def verdicts(self, job):
        """For each dependency: met, never to be, or None."""
        found = []
        for text in self.lab.jobs.record(job.id).after:
            form, _, id = text.rpartition(":")
            array = self.lab.jobs.array(int(id))
            others = [r.job for r in self.rig.store.tasks(array)] if array else [self.lab.jobs.record(int(id)).job]
            others = [other for other in others if form != "each" or other.index == job.index]
            over = all(other.ended is not None for other in others)
            bad = any(other.ended is not None and other.state is not State.SUCCEEDED for other in others)
            met = {"any": True, "failed": bad}.get(form, not bad)
            found.append(met if over else False if bad and form in ("", "each") else None)
        return found

    def views(self):
        """Less what only the planner's last look at each job tells."""
        shown = self.rig.read(
            lambda lab: [job_views.view(lab.jobs, lab.jobs.find(id + 1)) for id in range(lab.jobs.last_id)]
        )
        return [job if job["ended"] else job | {"reason": None, "expected_start": None} for job in shown]

    def finish(self):
        while self.lab.jobs:
            for id in [id for id, record in self.lab.jobs.items() if record.job.held]:
                self.rig.hold(id, False)
            live = [attempt for attempt in self.rig.executor.started if attempt not in self.rig.executor.ended]
            assert live or not self.lab.jobs, "jobs wait for nothing"
            for attempt in live:
                self.rig.executor.end(attempt)
            self.rig.settle()
            self.check()


@pytest.mark.parametrize("seed", SEEDS)
def test_gates_ledgers_and_reports_hold_through_restarts(either_rig, seed):
    rig = either_rig
    story = Story(rig, seed, pardons=(seed + isinstance(rig.path, str)) % 2)  # by turns, on each database
    rig.policy = replace(rig.policy, preemption_margin=MINUTE)
    rig.restart()
    for _ in range(3):
        for _ in range(20):
            with suppress(BadInput, Conflict):
                story.act()
            story.wait(story.dice.randrange(1, 20) * MINUTE)
            story.check()
        before = story.views()
        rig.restart()
        story.check()
        assert story.views() == before
    story.finish()

    for pool in "pq":
        for budget, row in rig.report(pool)["budgets"].items():
            assert row["received"] == pytest.approx(story.used[pool, budget])
            assert row["owed"] <= story.wanted[pool, budget] + 1e-6
    assert not (story.lab.jobs.arrays or story.lab.scheduler.eligibility.arrays or +story.lab.jobs.per_user)
    with rig.store.reading() as db:
        assert db.scalar(select(func.count()).select_from(schema.contexts)) == 0
    for job in story.views():
        assert job["ended"] and (not job["tasks"] or sum(job["tasks"]["counts"].values()) == job["tasks"]["total"])
