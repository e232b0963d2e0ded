"""Sets aside the GPUs that outsiders use, and stops jobs that use GPUs they were not given. See gpu_users.py.

It also records that use for reports, and the same of pods that bypass fairgpu and of unhealthy GPUs.
"""

import logging
from collections.abc import Iterable

from fairgpu.core.model import NodeState, Outcome
from fairgpu.core.node import Node
from fairgpu.core.scheduler import Scheduler
from fairgpu.core.view import SchedulerView
from fairgpu.executors.base import NodeGone, NodeSeen, Observation
from fairgpu.health.requeueing import Crashes
from fairgpu.state.jobs import Jobs
from fairgpu.state.nodes import Nodes
from fairgpu.store.schema import UNHEALTHY
from fairgpu.telemetry.gpu_users import Stray, Use
from fairgpu.text import name_gpus, printable
from fairgpu.units import SECOND

log = logging.getLogger("fairgpu")

LONGEST_CHECK = 15 * SECOND


class Outsiders:
    """Acts on the latest sample in each step. Samples are not in the database, so this outlasts a reload of memory."""

    def __init__(self, crashes: Crashes) -> None:
        self._crashes = crashes
        self._sample: tuple[int, Use] | None = None
        self._orphans: dict[str, tuple[tuple[int, str], ...]] = {}
        self._bypassing: dict[str, dict[str, int]] = {}  # Each node has its GPUs that pods hold, by namespace.
        self._unhealthy: dict[str, int] = {}
        self._unrecorded: set[str] = set()
        self._nodes: Nodes | None = None  # A new one means that memory was loaded again.
        self._unseen_until: dict[int, int] = {}  # Each GPU was last held, or out of service, at this time.

    def report(self, began: int, use: Use) -> None:
        """Any thread may call this. The sample knows only of the attempts that existed when it began."""
        self._sample = began, use

    def observe(self, observations: Iterable[Observation]) -> None:
        for seen in observations:
            if isinstance(seen, NodeSeen) and (seen.orphans or seen.name in self._orphans):
                self._orphans[seen.name] = seen.orphans
            if isinstance(seen, NodeSeen):
                self._bypassing[seen.name], self._unhealthy[seen.name] = dict(seen.bypassing), seen.unhealthy_gpus
                self._unrecorded.add(seen.name)
            elif isinstance(seen, NodeGone):
                self._bypassing.pop(seen.name, None)
                self._unhealthy.pop(seen.name, None)

    def note_holders(self, scheduler: SchedulerView) -> None:
        """Call this before the step's observations, so that even the briefest attempt is noted."""
        if self._sample and (node := scheduler.nodes.get(self._sample[1].node)):
            unseen = node.held_devices if node.state is NodeState.READY else node.devices
            self._unseen_until |= dict.fromkeys(unseen, scheduler.now)

    def decide(self, jobs: Jobs, nodes: Nodes) -> None:
        began, use = self._sample or (0, Use(""))
        for name in {use.node, *self._orphans} & jobs.scheduler.nodes.keys():
            self._set_aside(jobs.scheduler, jobs.scheduler.nodes[name], began, use)
            self._unrecorded.add(name)
        for name in sorted(filter(nodes.get, self._unrecorded) if nodes is self._nodes else nodes):
            nodes.set_outside_use(name, self._withheld(jobs.scheduler.nodes[name]))
        # An unhealthy GPU is out of service only once no job holds it, so its node is looked at in every step.
        self._nodes, self._unrecorded = nodes, set(filter(self._unhealthy.get, self._unrecorded))
        for stray in use.strays:
            self._stop(jobs, use.node, stray, began)

    def _withheld(self, node: Node) -> dict[str, int]:
        if node.outsiders_gpus:
            return {"": node.outsiders_gpus}
        gpus = self._bypassing.get(node.name, {})
        unused = node.installed.gpus - sum(gpus.values()) - sum(each.gpus for each in node.attempts.values())
        unhealthy = min(self._unhealthy.get(node.name, 0), unused)
        return gpus | {UNHEALTHY: unhealthy} if unhealthy > 0 else gpus

    def _set_aside(self, scheduler: Scheduler, node: Node, began: int, use: Use) -> None:
        held, now = node.held_devices, scheduler.now
        # The sample may have mistaken a job that started meanwhile for an outsider.
        new = {gpu for attempt in node.attempts if attempt.start >= began for gpu in attempt.slots[node.name]}
        outsiders = {gpu: users for gpu, users in use.outsiders.items() if gpu not in new}
        outsiders |= {gpu: (printable(whose),) for gpu, whose in self._orphans.get(node.name, ())}
        outsiders = {gpu: users for gpu, users in outsiders.items() if gpu in node.devices}
        since = max(began, now - LONGEST_CHECK)
        vacant = use.opaque.intersection(node.devices) - held - outsiders.keys()
        unchecked = (gpu for gpu in vacant if self._unseen_until.get(gpu, -1) >= since)
        for gpu in sorted(outsiders.keys() ^ node.outsiders.keys()):
            event = "GPU set aside" if gpu in outsiders else "GPU is back"
            users = ",".join(outsiders.get(gpu, ())) or None
            log.info(event, extra={"fields": {"node": node.name, "gpu": gpu, "users": users}})
        scheduler.set_outsiders(node, outsiders, frozenset(unchecked if node.state is NodeState.READY else ()))

    def _stop(self, jobs: Jobs, node: str, stray: Stray, began: int) -> None:
        if (attempt := jobs.live_attempt(*stray.attempt)) is None:
            return
        cause = f"job {attempt.job.label} used its GPU {stray.gpu}"
        self._crashes.requeue_failed(jobs, node, (stray.gpu,), cause, since=began - round(stray.age * SECOND))
        if attempt.staying:
            own = name_gpus(gpus) if (gpus := attempt.slots.get(node)) else "no GPU"
            jobs[attempt.job.id].details[attempt.number].message = (
                f"It was stopped because its process {stray.pid} used GPU {stray.gpu}, and it was given {own}. "
                "Leave CUDA_VISIBLE_DEVICES as the job gets it, and ask for as many --gpus as it uses."
            )
            jobs.scheduler.force(attempt, Outcome.FAILED)
