"""Checks every plan before it is committed. The verifier counts for itself, so as not to share the planner's bugs.

What an engine did by itself is counted, but never refused.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from fairgpu.core.model import Attempt, Change, Event, Job, NodeState, Outcome
from fairgpu.core.node import Node
from fairgpu.spec import Resources
from fairgpu.units import WHOLE


class BrokenGuarantee(Exception):
    """A bug produced a plan that breaks a guarantee, and the plan must be thrown away."""


class Verifier:
    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes
        self._loads: Counter[tuple[str, int]] = Counter()  # This counts the centigpus held on each device of each node.
        self._live: Counter[int] = Counter()  # This counts each job's live attempts.
        # An allocation may change, so each is kept as it was counted.
        self._counted: dict[Attempt, list[tuple[str, tuple[int, ...], Resources]]] = {}
        self._held: defaultdict[str, Resources] = defaultdict(Resources)
        for attempt in {attempt: None for node in nodes.values() for attempt in node.attempts}:
            self._hold(attempt)

    def check(self, events: Iterable[Event]) -> None:
        for change, _, attempt in events:
            if attempt and change is Change.START:
                _check_allowed(attempt.job)
                self._check_whole(attempt)
                self._check_constraints(attempt)
                self._hold(attempt)
                self._check_alone(attempt)
                self._check_nodes(attempt)
            elif attempt and change is Change.STOP:
                _check_min_runtime(attempt)
            elif attempt and change in (Change.ENDED, Change.DECLINED):
                self._release(attempt)
            elif attempt and change in (Change.ADOPTED, Change.ALLOCATED):
                self._release(attempt)
                if attempt.end is None:
                    self._hold(attempt)

    def _hold(self, attempt: Attempt) -> None:
        self._live[attempt.job.id] += 1
        self._counted[attempt] = [(name, devices, attempt.on(name)) for name, devices in attempt.slots.items()]
        self._count(attempt, 1)

    def _check_alone(self, attempt: Attempt) -> None:
        job = attempt.job
        if self._live[job.id] > 1:
            raise BrokenGuarantee(f"job {job.id} would run twice")
        for gpu in _gpus(attempt):
            if self._loads[gpu] > WHOLE:
                raise BrokenGuarantee(f"job {job.id} would share GPU {gpu}, which has no room for it")

    def _release(self, attempt: Attempt) -> None:
        if attempt in self._counted:
            self._count(attempt, -1)
            del self._counted[attempt]
            if left := self._live.pop(attempt.job.id) - 1:
                self._live[attempt.job.id] = left

    def _count(self, attempt: Attempt, sign: int) -> None:
        for name, devices, each in self._counted[attempt]:
            gpus = 0  # This is the change in the number of devices in use.
            for device in devices:
                before = self._loads[name, device]
                self._loads[name, device] += sign * (each.fraction or WHOLE)
                gpus += bool(self._loads[name, device]) - bool(before)
            self._held[name] = self._held[name].plus(Resources(gpus, sign * each.millicpus, sign * each.memory))

    def _check_nodes(self, attempt: Attempt) -> None:
        for name in attempt.slots:
            node = self._nodes[name]
            if node.state is not NodeState.READY:
                raise BrokenGuarantee(f"job {attempt.job.id} would start on {name}, which is out of service")
            if attempt.start + attempt.min_runtime >= node.maintenance_cutoff:
                raise BrokenGuarantee(f"job {attempt.job.id} would run into maintenance on {name}")
            if not node.aside.isdisjoint(attempt.slots[name]):
                raise BrokenGuarantee(f"job {attempt.job.id} would get a GPU of {name} that is set aside")
            held_aside = Resources(sum(bool(self._loads[name, device]) for device in node.aside))
            if not node.capacity.plus(held_aside).covers(self._held[name]):
                raise BrokenGuarantee(f"job {attempt.job.id} would overfill {name}")

    def _check_whole(self, attempt: Attempt) -> None:
        request = attempt.job.request
        counts = [len({d for d in held if d in self._nodes[n].devices}) for n, held in attempt.slots.items()]
        has_its_parts = request.parts and sum(counts) == sum(part.number * part.each.gpus for part in request.parts)
        if counts != [request.each.devices] * request.nodes and not has_its_parts:
            raise BrokenGuarantee(f"job {attempt.job.id} would not start whole")

    def _check_constraints(self, attempt: Attempt) -> None:
        request = attempt.job.request
        scopes = [request.within, *(part.within for part in request.parts)]
        for name in attempt.slots:
            if not any(not self._nodes[name].exclusive if scope is None else name in scope for scope in scopes):
                raise BrokenGuarantee(f"job {attempt.job.id} would start on a node that it may not use")
        if not request.including.issubset(attempt.slots):
            raise BrokenGuarantee(f"job {attempt.job.id} would start without a node that it must have")


def _check_allowed(job: Job) -> None:
    if job.watched or job.barred is not None:
        raise BrokenGuarantee(f"job {job.id} would start although it is {'watched' if job.watched else 'barred'}")


def _check_min_runtime(attempt: Attempt) -> None:
    if attempt.cause in (Outcome.PREEMPTED, Outcome.DRAINED) and attempt.job.watched and not attempt.forced:
        raise BrokenGuarantee(f"job {attempt.job.id} would be stopped although it is watched")
    if attempt.cause in (Outcome.PREEMPTED, Outcome.DRAINED) and attempt.min_runtime and not attempt.forced:
        since, notice = attempt.running_since, attempt.notice
        if since is None or notice is None or notice < since + attempt.min_runtime:
            raise BrokenGuarantee(f"job {attempt.job.id} would be stopped inside its minimum runtime")


def _gpus(attempt: Attempt) -> list[tuple[str, int]]:
    return [(node, device) for node, devices in attempt.slots.items() for device in devices]
