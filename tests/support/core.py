"""Drives the core by hand, as the controller would: plan, verify, store, and restore after a restart."""

from dataclasses import replace

from fairgpu.core.model import Change, NodeState
from fairgpu.core.policy import Policy
from fairgpu.core.reported import EngineScheduler
from fairgpu.core.verify import Verifier
from fairgpu.spec import Request, Resources
from fairgpu.units import AT_NOTICE, WHOLE, to_centigpus
from tests.support.situations import HALVES, tree


def request(budget, gpus, min_runtime, nodes=1, user=None, pool="h100", cpus=0, memory=0, **more):
    each = Resources.of(to_centigpus(gpus), cpus * 1000, memory)
    return Request(budget, user or budget, pool, nodes, each, min_runtime, **{"saves": AT_NOTICE, **more})


class Cluster:
    """Jobs are known by their ids, because a restart replaces every object."""

    def __init__(self, nodes=1, budgets=HALVES, policy=None):
        self.scheduler = EngineScheduler(policy or Policy(), tree(budgets))
        self._verifier = Verifier(self.scheduler.nodes)
        # Like the store, these learn of a job's changes through events alone.
        self._stored_jobs, self._stored_attempts, self._stored_nodes = {}, {}, []
        self.jobs = {}
        for i in range(nodes):
            self.set_node(f"n{i}", capacity=Resources(8, 64_000, 512))

    @property
    def now(self):
        return self.scheduler.now

    def set_node(self, name, state=NodeState.READY, capacity=None, pool=None):
        known = self.scheduler.nodes.get(name)
        node = self.scheduler.set_node(
            name, pool or (known.pool if known else "h100"), capacity or known.installed, state
        )
        self._stored_nodes.append((self.now, name, (node.pool, node.installed, node.state)))

    def set_taken(self, name, gpus=0, cpus=0, memory=0):
        self.scheduler.set_taken(self.scheduler.nodes[name], Resources(gpus, cpus * 1000, memory))

    def remove_node(self, name):
        self.scheduler.remove_node(self.scheduler.nodes[name])
        self._stored_nodes.append((self.now, name, None))

    def enqueue(self, asked):
        job = self.scheduler.submit(len(self.jobs) + 1, asked)
        self.jobs[job.id] = job
        return job.id

    def plan(self):
        events = self.scheduler.plan()
        self._verifier.check(events)
        for change, job, attempt in events:
            held = job.reservation and replace(job.reservation, nodes=[node.name for node in job.reservation.nodes])
            self._stored_jobs[job.id] = replace(job, attempt=None, reservation=held)
            if change is Change.DECLINED:
                del self._stored_attempts[job.id][attempt.number]
            elif attempt:
                self._stored_attempts.setdefault(job.id, {})[attempt.number] = replace(attempt)
        return events

    def restart(self, downtime=0):
        """Rebuild the scheduler from what the last plan stored."""
        now, scheduler = self.now + downtime, EngineScheduler(self.scheduler.policy, self.scheduler.tree)
        for at, name, fields in self._stored_nodes:
            scheduler.advance(at)
            if fields:
                scheduler.set_node(name, *fields)
            else:
                scheduler.remove_node(scheduler.nodes[name])
        scheduler.advance(now)
        for id, stored in sorted(self._stored_jobs.items()):
            job = self.jobs[id] = replace(stored)
            attempts = [replace(attempt, job=job) for attempt in self._stored_attempts.get(id, {}).values()]
            job.attempt = next((attempt for attempt in attempts if attempt.end is None), None)
            if held := stored.reservation:
                job.reservation = replace(held, job=job, nodes=[scheduler.nodes[name] for name in held.nodes])
            if job.ended is None or job.ended > now - scheduler.policy.window:
                scheduler.restore(job, [attempt for attempt in attempts if attempt.end is not None])
        for name, node in self.scheduler.nodes.items():  # what the executor says again
            scheduler.nodes[name].zone = node.zone
            scheduler.set_taken(scheduler.nodes[name], node.taken)
            scheduler.set_outsiders(scheduler.nodes[name], node.outsiders, node.unchecked)
        scheduler.pause(self.scheduler.paused)
        self.scheduler, self._verifier = scheduler, Verifier(scheduler.nodes)

    # For examples. Each step plans at once. An attempt runs as soon as it starts, and ends only when told to.

    def settle(self):
        for change, _, attempt in self.plan():
            if change is Change.START:
                self.scheduler.running(attempt)
        self.plan()

    def submit(self, *args, **kwargs):
        id = self.enqueue(request(*args, **kwargs))
        self.settle()
        return id

    def end(self, id, exit_code=0, **kwargs):
        attempt = self.jobs[id].attempt
        self.scheduler.ended(attempt, exit_code, **kwargs)
        self.settle()
        return attempt

    def cancel(self, id):
        self.scheduler.cancel(self.jobs[id])
        self.settle()

    def wait(self, span):
        until = self.now + span
        while self.now < until:
            wake_at = self.scheduler.wake_at()
            self.scheduler.advance(until if wake_at is None else min(wake_at, until))
            self.settle()

    def state(self, id):
        return self.jobs[id].state

    def reason(self, id):
        job = self.jobs[id]
        return self.scheduler.pools[job.request.pool].queue.line_of[job].wait

    def used(self, budget, pool="h100"):
        return self.scheduler.pools[pool].ledger.budget(budget).used.total(self.now) / WHOLE
