"""Guarantees 2, 3, 4 and 6 under any order of events, checked against books that the test keeps itself.

To search harder: FAIRGPU_TEST_EXAMPLES=5000 pytest tests/core/test_guarantees.py
"""

import os
from collections import Counter
from dataclasses import dataclass, replace
from math import inf

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from fairgpu.core.model import Change, NodeState, Outcome
from fairgpu.core.policy import Policy
from fairgpu.core.wait_reasons import Wait
from fairgpu.errors import BadInput
from fairgpu.spec import Request, Resources
from fairgpu.units import AT_NOTICE, DAY, HOUR, MINUTE, SECOND, WHOLE
from tests.support.core import Cluster
from tests.support.recount import check_indexes
from tests.support.situations import tree

POLICY = Policy(window=6 * HOUR, max_min_runtime=2 * HOUR, preemption_margin=HOUR)
POOLS = {"n0": "big", "n1": "big", "n2": "big", "m0": "small"}
FULL = Resources(4, 8, 8)


def one_of(*values):
    return st.sampled_from(values)


budget_fields = st.fixed_dictionaries(
    {
        "share": one_of(1, 1, 3, 20, 0),
        "pool_shares": one_of({}, {}, {"small": 0}, {"big": 5}),
        "min_gpus": one_of(0, 0, 0, 2),
        "max_gpus": one_of(None, None, None, 4, 8),
        "preempt_after": one_of(0, 0, 0, 30 * MINUTE),
        "max_gpu_hours": one_of(None, None, None, 0.5, 4),
    }
)
trees = st.fixed_dictionaries(dict.fromkeys(["a", "a/x", "a/y", "b"], budget_fields), optional={"c": budget_fields})
requests = st.builds(
    Request,
    budget=one_of("a/x", "b", "a/y", "c"),
    user=one_of("ann", "bob", "cy"),
    pool=one_of("big", "big", "big", "small"),
    nodes=one_of(1, 1, 1, 2, 3),
    each=st.builds(Resources.of, one_of(400, 50, 100, 30, 200, 75, 300, 0), one_of(0, 0, 2, 7), one_of(0, 0, 1, 5)),
    min_runtime=one_of(HOUR, 0, MINUTE, 15 * MINUTE, 2 * HOUR),
    priority=one_of(0, 0, 1, -1),
    timeout=one_of(None, None, None, HOUR, 3 * HOUR),
    requeue=one_of(True, True, False),
    retries=one_of(0, 2),
    saves=one_of(AT_NOTICE, None, None, 40 * MINUTE),
).map(lambda request: replace(request, nodes=1) if request.each.fraction else request)
node_names = st.sampled_from(list(POOLS))
spans = one_of(10 * SECOND, 1, MINUTE, 15 * MINUTE, HOUR, 2 * HOUR, 7 * HOUR)
delays = one_of(0, 0, 1, MINUTE, 3 * HOUR)
picks = st.integers(0, 11)
# The controller often hands the core several inputs before it plans.
plans = one_of(True, True, False)


@dataclass
class Entry:
    """The test's own record of an attempt."""

    job: int
    request: Request
    slots: dict
    start: int
    min_runtime: int
    running_since: int | None = None
    demoted: int | None = None
    noticed: bool = False
    forced: bool = False
    end: int | None = None

    def spans(self, now):
        """(funded, from, to)"""
        end = now if self.end is None else self.end
        spare_from = self.start if not self.min_runtime else end if self.demoted is None else self.demoted
        return (True, self.start, spare_from), (False, spare_from, end)


def suffice(request, nodes):
    names = {node.name for node in nodes if request.within is None or node.name in request.within}
    return len(names) >= request.nodes and request.including <= names


def lineage(path):
    return [path, *lineage(path.rpartition("/")[0])] if path else []


class Lab(RuleBasedStateMachine):
    @initialize(
        budgets=trees, backlog=st.lists(requests, min_size=3, max_size=10), zones=one_of("", "aba", "baa", "ab")
    )
    def open(self, budgets, backlog, zones):
        self.cluster, self.budgets = Cluster(0, budgets, POLICY), budgets
        self.entries, self.live, self.cancelled, self.promises = {}, {}, set(), {}
        for name, pool in POOLS.items():
            self.cluster.set_node(name, capacity=FULL, pool=pool)
        for name, zone in zip(POOLS, zones, strict=False):
            self.scheduler.nodes[name].zone = zone
        self.submit(backlog, plan=True)

    @property
    def scheduler(self):
        return self.cluster.scheduler

    @property
    def paused(self):
        return self.scheduler.paused is not None

    # People

    @rule(batch=st.lists(requests, min_size=1, max_size=4), plan=plans)
    def submit(self, batch, plan):
        for request in batch:
            try:
                self.cluster.enqueue(request)
            except BadInput:
                assert len(self.cluster.jobs) + 1 not in self.scheduler.jobs
        self.step(plan)

    @precondition(lambda self: self.cluster.jobs)
    @rule(pick=picks, plan=plans)
    def cancel(self, pick, plan):
        id = len(self.cluster.jobs) - pick % len(self.cluster.jobs)
        self.cancelled.add(id)
        self.scheduler.cancel(self.cluster.jobs[id])
        self.step(plan)

    @rule(path=one_of("a", "a/x", "a/y", "b", "c"), fields=budget_fields, drop_c=st.booleans(), plan=plans)
    def change_budgets(self, path, fields, drop_c, plan):
        budgets = {p: f for p, f in self.budgets.items() if p != "c" or not drop_c} | {path: fields}
        try:
            self.scheduler.set_budgets(tree(budgets))
            self.budgets = budgets
        except BadInput:
            pass
        self.step(plan)

    # Executors

    @precondition(lambda self: self.live)
    @rule(ago=delays, plan=plans)
    def all_run(self, ago, plan):
        for entry in self.live.values():
            self.run(entry, ago)
        self.step(plan)

    @precondition(lambda self: self.live)
    @rule(pick=picks, status=one_of(0, 1, None), noticed=st.booleans(), ago=delays, plan=plans)
    def one_ends(self, pick, status, noticed, ago, plan):
        self.end(list(self.live.values())[pick % len(self.live)], status, noticed, ago)
        self.step(plan)

    @precondition(lambda self: any(entry.noticed for entry in self.live.values()))
    @rule(status=one_of(0, 143), plan=plans)
    def victims_leave(self, status, plan):
        for entry in [entry for entry in self.live.values() if entry.noticed]:
            self.end(entry, status)
        self.step(plan)

    @precondition(lambda self: self.live)
    @rule(pick=picks, says=one_of("saved", "saved", "saves=notice", "saves=never"), ago=delays, plan=plans)
    def one_speaks(self, pick, says, ago, plan):
        attempt = self.cluster.jobs[list(self.live)[pick % len(self.live)]].attempt
        if says == "saved":
            self.scheduler.saved(attempt, ago)
        else:
            self.scheduler.saves_at_notice(attempt, says == "saves=notice")
        self.step(plan)

    def run(self, entry, ago=0):
        if entry.running_since is None and not entry.noticed:
            entry.running_since = max(entry.start, self.cluster.now - ago)
        self.scheduler.running(self.cluster.jobs[entry.job].attempt, ago)

    def end(self, entry, status, noticed=True, ago=0):
        attempt = self.cluster.jobs[entry.job].attempt
        self.scheduler.ended(attempt, status, noticed, ago)
        # A late report cannot take back what was already known to have happened.
        entry.end = max(self.cluster.now - ago, entry.start, attempt.running_since or 0, entry.demoted or 0)
        del self.live[entry.job]

    # Nodes

    @rule(
        name=node_names,
        state=one_of(NodeState.READY, NodeState.READY, NodeState.DRAINING, NodeState.CORDONED),
        capacity=one_of(FULL, FULL, Resources(2, 8, 8), Resources(4, 3, 4), Resources(6, 8, 8)),
        pool=one_of(None, None, None, "big", "small"),
        plan=plans,
    )
    def change_node(self, name, state, capacity, pool, plan):
        known = self.scheduler.nodes.get(name)
        self.cluster.set_node(name, state, capacity, known.pool if known and self.paused else pool or POOLS[name])
        self.step(plan)

    @rule(name=node_names, taken=st.builds(Resources, one_of(0, 0, 1, 4, 9), one_of(0, 3, 7), one_of(0, 4)), plan=plans)
    def others_come_and_go(self, name, taken, plan):
        if node := self.scheduler.nodes.get(name):
            self.scheduler.set_taken(node, taken)
        self.step(plan)

    @rule(reason=one_of(None, None, "outage"), plan=plans)
    def pause_or_go_on(self, reason, plan):
        self.step()  # as in the controller, which moves no node in the step that pauses
        self.scheduler.pause(reason)
        self.step(plan)

    @rule(name=node_names, dead=st.booleans(), plan=plans)
    def evict_or_remove(self, name, dead, plan):
        if node := self.scheduler.nodes.get(name):
            if dead and not node.attempts and not self.paused:
                self.cluster.remove_node(name)
            else:
                for entry in self.live.values():
                    entry.forced |= name in entry.slots
                self.cluster.set_node(name, NodeState.DOWN if dead else NodeState.DRAINING)
                self.scheduler.evict(node, Outcome.LOST if dead else Outcome.DRAINED)
        self.step(plan)

    # Time

    @rule(span=spans, prompt=one_of(True, True, False))
    def time_passes(self, span, prompt):
        """With `prompt`, attempts start and stop at once. Without it, executors are silent."""
        self.step()
        until = self.cluster.now + span
        while self.cluster.now < until:
            if prompt:
                self.obey()
            self.scheduler.advance(min(self.scheduler.wake_at() or until, until))
            self.step(audit=self.cluster.now == until)

    def obey(self):
        while late := [entry for entry in self.live.values() if entry.noticed or entry.running_since is None]:
            for entry in late:
                self.end(entry, 143) if entry.noticed else self.run(entry)
            self.step(audit=False)

    @rule(downtime=one_of(0, 0, MINUTE, HOUR, 7 * HOUR), plan=plans)
    def restart(self, downtime, plan):
        self.step()
        before = self.memory()
        self.cluster.restart(downtime)
        self.check_usage()
        if plan and not downtime:
            assert self.memory() == before
        self.step(plan)

    def memory(self):
        """What a restart must not change, besides usage."""
        jobs = {
            id: (job.state, job.attempts, job.failures, job.losses, job.queued_at, job.attempt and job.attempt.slots)
            for id, job in self.scheduler.jobs.items()
        }
        pools, now = self.scheduler.pools, self.cluster.now
        reserved = {
            r.job.id: (r.due, r.deadline, [n.name for n in r.nodes]) for p in pools.values() for r in p.reservations
        }
        installed = {name: pool.capacity.total(now) for name, pool in pools.items()}
        return jobs, reserved, installed

    def teardown(self):
        """Once inputs stop, every job that can fit finishes."""
        if not hasattr(self, "cluster"):
            return
        self.scheduler.pause(None)
        for job in list(self.scheduler.jobs.values()):
            self.scheduler.hold(job, False)
        for name in list(self.scheduler.nodes):
            self.cluster.set_node(name, NodeState.READY)
        self.step()
        deadline = self.cluster.now + DAY + 3 * HOUR * len(self.scheduler.jobs)
        while left := [job for job in self.scheduler.jobs.values() if job.attempt or self.fits(job.request)]:
            assert self.cluster.now < deadline, f"never finished: {[job.request for job in left]}"
            self.obey()
            for job in left:
                if job.held_for_overruns:  # Its owner must release it, which the scheduler never does by itself.
                    self.scheduler.hold(job, False)
            self.scheduler.advance(self.cluster.now + 20 * MINUTE)
            for entry in list(self.live.values()):
                self.end(entry, 0)
            self.step(audit=False)
        self.step()

    def fits(self, request):
        nodes = [node for node in self.scheduler.nodes.values() if node.pool == request.pool]
        return suffice(request, [node for node in nodes if node.capacity.covers(request.each)])

    # The checks

    def step(self, plan=True, audit=True):
        if not plan:
            return
        for change, job, attempt in self.cluster.plan():
            if change is Change.START:
                self.check_start(job, attempt)
            elif change is Change.STOP:
                self.check_stop(self.entries[job.id, attempt.number], attempt)
            elif change is Change.FUNDING and attempt:
                self.check_demotion(self.entries[job.id, attempt.number], attempt)
        self.promises = {id: job.reservation.deadline for id, job in self.scheduler.jobs.items() if job.reservation}
        wake_at = self.scheduler.wake_at()
        assert wake_at is None or wake_at > self.cluster.now
        for entry in self.live.values():
            self.check_overdue(entry)
        if audit:
            self.check_usage()
            self.check_no_gap_is_missed()
            check_indexes(self.scheduler)

    def check_start(self, job, attempt):
        request = job.request
        assert not self.paused
        assert (job.id, attempt.number) not in self.entries, "an attempt starts at most once"
        assert job.id not in self.live and job.id not in self.cancelled
        assert [len(set(devices)) for devices in attempt.slots.values()] == [request.each.devices] * request.nodes
        assert suffice(request, [self.scheduler.nodes[name] for name in attempt.slots])
        assert attempt.min_runtime == (request.min_runtime if self.can_pay(request) else 0)
        entry = Entry(job.id, request, dict(attempt.slots), self.cluster.now, attempt.min_runtime)
        self.entries[job.id, attempt.number] = self.live[job.id] = entry
        for name, devices in entry.slots.items():
            node = self.scheduler.nodes[name]
            assert (node.state, node.pool) == (NodeState.READY, request.pool)
            assert set(devices) <= set(range(node.installed.gpus)) - node.outsiders.keys()
            here = [other for other in self.live.values() if name in other.slots]
            loads = self.loads(name)
            assert max(loads.values(), default=0) <= WHOLE, "the fractions on a GPU never exceed one"
            for kind in range(3):
                left = max(node.installed[kind] - node.taken[kind], 0)
                assert (sum(other.request.each[kind] for other in here) if kind else len(loads)) <= left
        for path in lineage(request.budget):
            if (limit := self.budgets[path]["max_gpus"]) is not None and request.size:
                theirs = [e.request for e in self.live.values() if path in lineage(e.request.budget)]
                assert sum(other.centigpus for other in theirs if other.pool == request.pool) <= limit * WHOLE

    def loads(self, name):
        loads = Counter()
        for entry in self.live.values():
            loads.update(dict.fromkeys(entry.slots.get(name, ()), entry.request.each.fraction or WHOLE))
        return loads

    def check_stop(self, entry, attempt):
        assert not entry.noticed
        entry.noticed = True
        if attempt.cause is Outcome.CANCELLED:
            assert entry.job in self.cancelled
        elif attempt.cause is Outcome.TIMEOUT:
            assert self.cluster.now >= entry.running_since + entry.request.timeout
        else:
            assert entry.forced or not self.is_protected(entry), "no notice inside the minimum runtime"
            assert entry.forced or not self.paused
            assert entry.forced or attempt.cause is Outcome.PREEMPTED or self.must_leave(entry), "a cordon stops nobody"
        if attempt.cause is Outcome.PREEMPTED and attempt.funded and not attempt.may_lose_work:
            now, newcomer = self.cluster.now, self.cluster.jobs[attempt.displaced_by]
            promised = self.promises.get(newcomer.id, inf) <= now
            assert (
                attempt.at_risk(now) <= POLICY.preemption_margin
                or promised
                or now - newcomer.submitted >= POLICY.unsaved_limit
            )
        assert (attempt.displaced_by is not None) == (attempt.cause is Outcome.PREEMPTED)

    def check_demotion(self, entry, attempt):
        assert not self.is_protected(entry) and not self.can_pay(entry.request)
        entry.demoted = self.cluster.now

    def check_overdue(self, entry):
        """Timeouts, drains and demotions happen as soon as they may."""
        if not entry.noticed:
            if entry.running_since is not None and entry.request.timeout:
                assert self.cluster.now < entry.running_since + entry.request.timeout
            if not self.is_protected(entry):
                assert self.paused or not self.must_leave(entry)
                assert not entry.min_runtime or entry.demoted is not None or self.can_pay(entry.request)

    def check_no_gap_is_missed(self):
        """A plan may skip what has not changed, but never a job that fits on nodes that nobody has a claim to."""
        for pool in () if self.paused else self.scheduler.pools.values():
            reserved = [node for reservation in pool.reservations for node in reservation.nodes]
            nodes = [node for node in pool.nodes.values() if node.state is NodeState.READY and node not in reserved]
            for job, line in pool.queue.line_of.items():
                limited = any(self.budgets[path]["max_gpus"] for path in lineage(job.request.budget))
                if not limited and line.wait not in (Wait.HEADROOM, Wait.CPUS_KEPT):
                    assert not suffice(job.request, [node for node in nodes if self.gap(node).covers(job.request.each)])

    def gap(self, node):
        usable = set(range(node.installed.gpus)) - node.outsiders.keys()
        loads = [load for device, load in self.loads(node.name).items() if device in usable]
        return node.free._replace(fraction=WHOLE - min(loads, default=WHOLE))

    def must_leave(self, entry):
        return any(self.scheduler.nodes[name].state in (NodeState.DRAINING, NodeState.DOWN) for name in entry.slots)

    def is_protected(self, entry):
        since = entry.running_since
        return entry.min_runtime > 0 and (since is None or self.cluster.now < since + entry.min_runtime)

    def can_pay(self, request):
        for path in lineage(request.budget):
            fields = self.budgets[path]
            if not fields["pool_shares"].get(request.pool, fields["share"]):
                return False
            if (
                fields["max_gpu_hours"]
                and self.usage()[request.pool, "funded", *path.split("/")] >= fields["max_gpu_hours"] * HOUR * WHOLE
            ):
                return False
        return request.min_runtime > 0

    def usage(self):
        """By account: the sum of its attempts, clipped to the window."""
        now, used = self.cluster.now, Counter()
        for entry in self.entries.values():
            request = entry.request
            for funded, start, end in entry.spans(now):
                if (held := end - max(start, now - POLICY.window)) > 0:
                    path = ["funded", *request.budget.split("/")] if funded else ["spare"]
                    key = (request.pool, *path, "@" + request.user)
                    for depth in range(2, len(key) + 1):
                        used[key[:depth]] += request.centigpus * held
        return used

    def check_usage(self):
        def ledger(account, key):
            yield key, account.used.total(self.cluster.now)
            for name, child in account.children.items():
                yield from ledger(child, (*key, name))

        found = Counter()
        for name, pool in self.scheduler.pools.items():
            found.update(
                dict([*ledger(pool.ledger.funded, (name, "funded")), *ledger(pool.ledger.spare, (name, "spare"))])
            )
        assert found == self.usage()


class LabWithOutsiders(Lab):
    """Outsiders use single GPUs, held or not. That happens on one machine, where nothing else is taken."""

    others_come_and_go = change_node = None

    @rule(name=node_names, devices=st.sets(st.integers(0, 3), max_size=3), plan=plans)
    def outsiders_come_and_go(self, name, devices, plan):
        if node := self.scheduler.nodes.get(name):
            self.scheduler.set_outsiders(node, dict.fromkeys(devices, ()), frozenset())
        self.step(plan)


class LabWithConstraints(Lab):
    @rule(
        request=requests,
        within=st.none() | st.frozensets(node_names, min_size=1),
        including=st.frozensets(node_names, max_size=2),
        plan=plans,
    )
    def submit_for_some_nodes(self, request, within, including, plan):
        self.submit([replace(request, within=within), replace(request, within=within, including=including)], plan)


EXAMPLES = os.environ.get("FAIRGPU_TEST_EXAMPLES")
TestGuarantees = Lab.TestCase
TestGuarantees.settings = settings(
    max_examples=int(EXAMPLES or 350),
    stateful_step_count=50,
    derandomize=not EXAMPLES,
    database=None,
    phases=[Phase.generate, Phase.shrink] if EXAMPLES else [Phase.generate],  # shrinking takes minutes
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
TestWithConstraints = LabWithConstraints.TestCase
TestWithConstraints.settings = settings(TestGuarantees.settings, max_examples=int(EXAMPLES or 40))
TestWithOutsiders = LabWithOutsiders.TestCase
TestWithOutsiders.settings = settings(TestGuarantees.settings, max_examples=int(EXAMPLES or 40))
