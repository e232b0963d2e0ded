"""The database's sums, on SQLite and PostgreSQL, against counting each quarter of an hour by hand."""

import random
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from math import ceil
from types import SimpleNamespace

import pytest

from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.core.policy import Policy
from fairgpu.errors import BadInput
from fairgpu.figures.score import score
from fairgpu.health.repair_rules import Repair
from fairgpu.health.repairs import TABLE as REPAIRS
from fairgpu.reports import report
from fairgpu.sim.engine import Simulation
from fairgpu.sim.generator import generate
from fairgpu.sim.habits import with_habits
from fairgpu.store import schema
from fairgpu.store.activity import Sum
from fairgpu.store.records import Writes, tree_to_json
from fairgpu.store.store import ClockMark, Store
from fairgpu.telemetry.tables import ActivityWrites, Charge, statements
from fairgpu.units import DAY, HOUR, MINUTE

TICK = 15 * MINUTE
ZERO = 20_003 * DAY  # a Monday
JOB = {"name": "", "command": [], "signal": "", "owner": "ada", "millicpus": 0, "memory": 0, "priority": 0}
JOB |= {"requeue": True, "retries": 0, "grace": 0, "queued_at": 0, "state": "", "funded": True, "cancelled": False}
ATTEMPT = {"gpu_uuids": [], "debug": False, "forced": False, "outcome": "", "number": 1, "contract": 0, "lost": 0}
ATTEMPT |= dict.fromkeys(["running_since", "demoted", "notice", "cause", "displaced_by"])


class Books:
    """A database whose rows are written directly."""

    def __init__(self, engines):
        self.store, self._engine = Store(*engines), engines[0]
        self.nodes, self.trees, self.jobs, self.attempts = [], [], [], []

    def node(self, at, name, state="ready", gpus=8, pool="p"):
        self.nodes.append(SimpleNamespace(at=at, name=name, state=state, pool=pool, gpu_uuids=["GPU"] * gpus))

    def job(self, budget, submitted, ended, **columns):
        columns = {"pool": "p", "nodes": 1, "gpus": 8, "min_runtime": HOUR} | columns
        columns.setdefault("wanted_since", submitted if columns["min_runtime"] else None)
        self.jobs.append(
            SimpleNamespace(id=len(self.jobs) + 1, budget=budget, submitted=submitted, ended=ended, **columns)
        )
        return self.jobs[-1]

    def attempt(self, job, started, ended, nodes=("n0",), **columns):
        columns = ATTEMPT | {"slots": dict.fromkeys(nodes, ()), "contract": job.min_runtime} | columns
        self.attempts.append(
            SimpleNamespace(job=job.id, pool=job.pool, budget=job.budget, started=started, ended=ended, **columns)
        )

    def save(self):
        self.nodes.sort(key=lambda node: node.at)
        tables = {
            schema.node_states: [vars(node) | {"millicpus": 0, "memory": 0} for node in self.nodes],
            schema.budget_trees: [
                {"at": at, "author": "", "reason": "", "budgets": tree_to_json(tree)} for at, tree in self.trees
            ],
            schema.jobs: [JOB | vars(job) for job in self.jobs],
            schema.attempts: [vars(attempt) for attempt in self.attempts],
        }
        with self._engine.begin() as db:
            for table, rows in tables.items():
                if rows:
                    db.execute(table.insert(), rows)

    def report(self, since, until, pool=None, budget=None, by=None):
        return report(self.store, Policy(), since, until, pool, budget, by)


@pytest.fixture
def books(empty_database):
    books = Books(empty_database)
    with closing(books.store):
        yield books


def make_up(books, dice):
    """Four days in which shares change, a budget is removed, and nodes change state, size and pool."""

    def times(count):
        return sorted(ZERO + TICK * dice.randrange(4 * DAY // TICK) for _ in range(count))

    for version, at in enumerate([ZERO, *times(4)]):
        paths = ["a", "a/x", "a/y", "ab", "gone"][: 5 if version < 3 else 4]
        books.trees.append((at, BudgetTree(Budget(p, dice.randint(1, 4), {"q": dice.randrange(3)}) for p in paths)))
    for name, pool in ("n0", "p"), ("n1", "p"), ("n2", "q"):
        books.node(ZERO, name, gpus=400, pool=pool)
        for at in times(8):
            state = dice.choice(["ready", "ready", "draining", "cordoned", "down", None])
            books.node(at, name, state, dice.choice([20, 40]), dice.choice([pool, pool, "q"]))
    for _ in range(40):
        submitted, *edges = times(11)
        shape = {"pool": dice.choice("pq"), "nodes": dice.randint(1, 2), "gpus": dice.randrange(4)}
        shape["min_runtime"] = dice.choice([0, TICK, HOUR])
        count, ended = dice.randrange(3), dice.choice([None, edges[-1]])
        job = books.job(dice.choice(["a/x", "a/y", "ab", "gone"]), submitted, ended, **shape)
        for number in range(1, count + 1):
            start, runs, demoted, notice, end = edges[5 * number - 5 : 5 * number]
            cause = dice.choice([None, "preempted", "drained", "cancelled"])
            books.attempt(
                job, start, end if number < count else ended and end, dice.sample(["n0", "n1", "n2"], job.nodes),
                number=number, running_since=dice.choice([runs, runs, None]), demoted=dice.choice([demoted, None]),
                notice=cause and notice, cause=cause, displaced_by=dice.randint(1, 40),
            )  # fmt: skip
            if (attempt := books.attempts[-1]).ended and attempt.running_since:
                attempt.lost = dice.randrange(0, (attempt.notice or end) - runs + 1, TICK)
    books.save()


def count_by_hand(books, since, until, pool, budget):
    def within(at, start, end):
        return start is not None and start <= at and (end is None or at < end)

    jobs = {
        j.id: j for j in books.jobs if pool in (None, j.pool) and (budget is None or j.budget.startswith(f"{budget}/"))
    }
    sums, claim, demand, received, lost = Counter(), Counter(), Counter(), Counter(), Counter()
    for at in range(since, until, TICK):
        tree = [tree for start, tree in books.trees if start <= at][-1]
        nodes = {node.name: node for node in books.nodes if node.at <= at}
        holding = [a for a in books.attempts if within(at, a.started, a.ended)]
        for node in (node for node in nodes.values() if node.state and pool in (None, node.pool)):
            gpus, busy = len(node.gpu_uuids), sum(books.jobs[a.job - 1].gpus for a in holding if node.name in a.slots)
            sums.update(installed=gpus, available=gpus if node.state == "ready" else busy)
            for leaf in tree.leaves():
                claim[leaf.path, node.pool, at // HOUR] += tree.claim(leaf.path, node.pool) * gpus
        for job in jobs.values():
            if job.min_runtime and within(at, job.submitted, job.ended):
                demand[job.budget, job.pool, at // HOUR] += job.nodes * job.gpus
        for a in holding:
            if job := jobs.get(a.job):
                size = job.nodes * job.gpus
                funded = a.contract > 0 and within(at, a.started, a.demoted)
                in_vain = a.lost > 0 and 0 < (a.notice or a.ended) - at <= a.lost
                useful = within(at, a.running_since, a.notice) and not in_vain
                sums.update(held=size, useful=size * useful, lost=size * in_vain)
                received[job.budget] += size / 4 * funded
                lost[job.budget, "lost_funded" if funded else "lost_spare"] += size / 4 * in_vain
    owed = Counter()
    for key, wanted in demand.items():
        owed[key[0]] += min(wanted, claim[key]) / 4
    notices = [
        a for a in books.attempts if a.job in jobs and a.cause in ("preempted", "drained") and since <= a.notice < until
    ]
    figures = {
        "availability": sums["available"] / sums["installed"],
        "occupancy": sums["held"] / sums["available"],
        "goodput": sums["useful"] / sums["available"],
        "lost": sums["lost"] / sums["available"],
        "delivered": (owed & received).total() / owed.total() if owed.total() else 1,
        "preemptions": len(notices),
        "violations": sum(a.notice < (a.running_since or a.notice) + a.contract for a in notices),
    }
    return figures, owed, received, lost, jobs


@pytest.mark.parametrize("seed", range(2))
def test_every_period_and_filter_agrees_with_a_count_by_hand(books, seed):
    make_up(books, random.Random(seed))
    since, until = ZERO + 5 * TICK, ZERO + 3 * DAY + 7 * TICK
    for pool, budget, by in (None, None, None), ("q", None, "week"), (None, "a", "day"):
        whole = books.report(since, until, pool, budget, by)
        cuts = {"day": [since, *range(ZERO + DAY, until, DAY), until], "week": [since, until], None: []}[by]
        for found, start, end in [(whole, since, until), *zip(whole["periods"], cuts[:-1], cuts[1:], strict=True)]:
            figures, owed, received, lost, jobs = count_by_hand(books, start, end, pool, budget)
            assert {key: found[key] for key in figures} == pytest.approx(figures)
            assert list(found["budgets"]) == ["a", "a/x", "a/y", "ab", "gone"][: 3 if budget else 5]
            for path, row in found["budgets"].items():
                below = [leaf for leaf in ("a/x", "a/y", "ab", "gone") if f"{leaf}/".startswith(f"{path}/")]
                totals = [sum(counter[leaf] for leaf in below) for counter in (owed, received, owed & received)]
                assert [row["owed"], row["received"], (row["delivered"] or 0) * row["owed"]] == pytest.approx(totals)
                for key in ("lost_funded", "lost_spare"):
                    assert row[key] == pytest.approx(sum(lost[leaf, key] for leaf in below))

            starts = {a.job: a.started for a in books.attempts if a.number == 1}
            waits = sorted(
                (min(starts.get(job.id) or job.ended or until, until) - job.submitted) / 1000
                for job in jobs.values()
                if start <= job.submitted < end
            )
            expected = [waits[ceil(part * len(waits)) - 1] for part in (0.5, 0.9, 1) if waits]
            assert list(found["wait"].get("all", {}).values()) == expected


def test_a_simulation_that_is_stored_as_history_gets_the_same_figures(books):
    scenario = with_habits(generate(seed=3, gpus=64, days=4, load=1.3), "mixed")
    history = Simulation(scenario).run()
    books.trees.append((ZERO, scenario.budgets))
    for name, node in history.nodes.items():
        books.node(ZERO, name, gpus=node.gpus, pool=node.pool)
    for outage in history.outages:
        for at, state in (outage.start, "draining"), (outage.end, "ready"):
            books.node(ZERO + at, outage.node, state, pool=history.nodes[outage.node].pool)
    for job in history.jobs:
        shape = {"pool": job.pool, "nodes": job.nodes, "gpus": job.gpus, "min_runtime": int(job.funded)}
        stored = books.job(job.budget, ZERO + job.submit, job.end and ZERO + job.end, **shape)
        for a in job.attempts:
            times = {"running_since": ZERO + a.work_from, "notice": a.notice and ZERO + a.notice}
            times["lost"] = max(a.stopped - a.work_to, 0)
            books.attempt(stored, ZERO + a.start, ZERO + a.end, a.nodes, number=a.number, cause="preempted", **times)
    books.save()

    found, simulated = books.report(ZERO + history.since, ZERO + history.until), score(history)
    assert simulated["preemptions"] > 10 and simulated["lost"] > 0
    for key in ("availability", "occupancy", "goodput", "lost", "delivered", "delivered_worst", "preemptions"):
        assert found[key] == pytest.approx(simulated[key]), key
    assert found["wait"]["all"] == simulated["wait"]["all"]
    for path, delivery in simulated["budgets"].items():
        assert {key: found["budgets"][path][key] for key in delivery} == pytest.approx(delivery)


def test_a_story_worked_out_by_hand(books):
    capped = Budget("capped", 1, max_gpu_hours=1)
    books.trees += [(ZERO, BudgetTree([Budget("old", 1), capped])), (ZERO + 6 * HOUR, BudgetTree([capped]))]
    for hours, state in (0, "ready"), (1, "draining"), (2, "draining"), (4, "ready"):
        books.node(ZERO + hours * HOUR, "n0", state)
    first, second = (books.job(budget, ZERO, ZERO + hours * HOUR) for budget, hours in (("old", 3), ("capped", 6)))
    second.wanted_since = None  # its budget is spent, so it is spare work
    books.attempt(first, ZERO, ZERO + 3 * HOUR, running_since=ZERO, notice=ZERO + TICK, cause="drained")
    books.attempt(
        second, ZERO + 4 * HOUR, ZERO + 6 * HOUR, contract=0, notice=ZERO + 5 * HOUR, cause="preempted", displaced_by=1
    )
    books.save()
    sick = {"node": "n0", "pool": "p", "gpus": 8, "source": "", "cause": "", "fatal": False, "found": ZERO}
    ends = [{"drained": ZERO, "ended": ZERO + 1}, {"drained": ZERO, "needed_person": True}, {"drained": ZERO}, {}]
    sums = {"busy": Sum(2 * HOUR, 8 * HOUR), "work:steps": Sum(800, 8 * HOUR)}
    activity = ActivityWrites({}, [Charge("p", "old", ZERO, ZERO + HOUR, sums)])
    repairs = [Repair(n, **sick, **end) for n, end in enumerate(ends)]
    writes = Writes()
    writes.add(
        [
            (REPAIRS.insert(), [asdict(repair) | {"step": repair.step.value} for repair in repairs]),
            *statements(activity),
        ]
    )
    books.store.commit(writes, ClockMark(ZERO))

    found = books.report(ZERO - 30 * DAY, ZERO + 8 * HOUR)
    assert (found["since"], found["availability"], found["longest_drain"]) == ("2024-10-07T00:00:00.000Z", 7 / 8, 7200)
    assert found["preemptions_by_cause"] == {"drain": 1, "train_job": 1}
    assert found["preemptions_by_class"] == {"train": 1, "spare": 1}
    assert found["first_violations"] == ["job 1 is stopped at 2024-10-07T00:15:00.000Z, inside its minimum runtime"]
    assert found["repairs"] == {"without_person": 1, "with_person": 1, "under_way": 1}
    old, spent = found["budgets"]["old"], found["budgets"]["capped"]
    assert (old["removed"], old["claim"], old["owed"], old["received"], old["delivered"]) == (True, 3 / 8, 12, 24, 1)
    assert (spent["owed"], spent["received"], spent["spare"], spent["utilization"]) == (0, 0, 16, None)
    assert found["utilization"] == old["utilization"]
    assert [old["utilization"]["signals"][name] for name in ("busy", "sm_activity")] == [0.25, None]
    assert old["utilization"]["progress"]["steps"]["per_gpu_hour"] == pytest.approx(100)

    assert list(books.report(ZERO + 7 * HOUR, ZERO + 8 * HOUR)["budgets"]) == ["capped"]
    with pytest.raises(BadInput, match="the history begins at 2024-10-07"):
        books.report(ZERO - DAY, ZERO)
    with pytest.raises(BadInput, match="the limit is 400"):
        books.report(ZERO, ZERO + 500 * DAY, by="day")
