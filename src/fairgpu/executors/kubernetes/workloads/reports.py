"""Describes each workload to the controller, and passes the controller's reasons on to its pods."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from fairgpu.executors.base import JobSeen, Observation
from fairgpu.executors.kubernetes.workloads import shapes
from fairgpu.executors.kubernetes.workloads.events import Events
from fairgpu.executors.kubernetes.workloads.layout import Layout
from fairgpu.executors.kubernetes.workloads.review import Group
from fairgpu.spec import JobSpec, Request
from fairgpu.units import SECOND

WAITING = "Waiting"  # An autoscaler adds nodes for a pod whose PodScheduled condition has the reason Unschedulable.


def user_of(namespace: str) -> str:
    """A pod does not show who made it, and could claim to be anyone's. No account's name has a colon."""
    return f"k8s:{namespace}"


@dataclass(slots=True)
class _Told:
    """What was last said of a workload whose job is unfinished."""

    created: float
    seen: JobSeen | None = None
    request: Request | None = None  # A shape that still serves is kept, and with it any reservation.
    reason: str | None = None
    lacks_nodes: bool = False
    explained: set[str] = field(default_factory=set)  # The objects with these UIDs show the reason.


class Reports:
    def __init__(
        self,
        govern: Mapping[str, tuple[str, ...]],
        layout: Layout,
        events: Events,
        report: Callable[[Observation], None],
    ) -> None:
        self._govern, self._layout, self._events, self._report = govern, layout, events, report
        self._told: dict[Group, _Told] = {}

    def __contains__(self, group: Group) -> bool:
        return group in self._told

    def repeat(self, group: Group) -> None:
        """The controller has a job for this workload, and must hear of it again even if nothing has changed."""
        self._told.setdefault(group, _Told(time.time())).seen = None

    def update(self, group: Group) -> None:
        waiting = group.waiting
        if group not in self._told:
            if group.fate or not waiting:  # Pods that something else has bound are no job.
                return
            self._told[group] = _Told(waiting[0].created)
        told = self._told[group]
        barred, request = group.barred, JobSpec().request
        # This report stands when the attempt ends, and by then the running pods can no longer be part of a gang.
        if has_shape := bool(waiting) and not (group.attempt and group.running):
            shape = shapes.shape(self._layout, [each.needs for each in waiting], told.request)
            told.request = shape.request
            barred, told.lacks_nodes = barred or shape.barred, not barred and shape.lacks_nodes
            request = replace(
                shape.request,
                budget=group.budget,
                min_runtime=group.min_runtime,
                saves=group.saves,
                requeue=group.requeue,
                grace=max(each.grace for each in waiting) * SECOND,
                priority=max(each.raw["spec"].get("priority", 0) for each in waiting),
            )
        elif group.running and not group.attempt:
            barred = barred or "its pods were bound by something other than this server"
        else:
            barred = barred or "waiting for Kubernetes to make its pods"
        seen = JobSeen(
            user_of(group.namespace),
            group.reference,
            JobSpec(request, name=group.name),
            requeued=not group.fate,
            barred=barred,
            ended=(group.fate, 0) if group.fate else None,
            may_charge=self._govern[group.namespace],
            keeps_request=not has_shape,
        )
        if seen != told.seen:
            told.seen, now = seen, time.time()
            ended = (group.fate, max(now - (group.ended or now), 0)) if group.fate else None
            self._report(replace(seen, age=max(now - told.created, 0), ended=ended))
        if group.attempt or group.fate:
            told.reason = None
        self._show(group, told)
        if group.fate and not group.attempt:
            del self._told[group]

    def explain(self, group: Group, reason: str) -> None:
        if (told := self._told.get(group)) and not group.attempt:
            told.reason = reason
            self._show(group, told)

    def _show(self, group: Group, told: _Told) -> None:
        before, told.explained = told.explained, set()
        if told.reason and (waiting := group.waiting):
            condition = "Unschedulable" if told.lacks_nodes else WAITING
            # Kubernetes keeps the condition of a pod with gates.
            subjects = [(each.raw, None if each.gates else condition) for each in waiting]
            for subject, why in [*((owner, None) for owner in group.owners), *subjects]:
                self._events.explain(subject, told.reason, why)
                told.explained.add(subject["metadata"]["uid"])
        for uid in before - told.explained:
            self._events.withdraw(uid)
