"""Mirror the cluster's nodes and pods, pass each change on, and remove the pods that no attempt owns."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from fairgpu.executors.base import AttemptId, Ended, Launch, Observation, Paused
from fairgpu.executors.kubernetes.api import Api, ApiError
from fairgpu.executors.kubernetes.attempt import Attempt, Context
from fairgpu.executors.kubernetes.manifest import FINALIZER
from fairgpu.executors.kubernetes.network import Policies
from fairgpu.executors.kubernetes.nodes import Nodes
from fairgpu.executors.kubernetes.pods import Pod
from fairgpu.executors.kubernetes.pruning import remove_folders
from fairgpu.executors.kubernetes.settings import Json, Settings
from fairgpu.executors.kubernetes.snapshot_sender import SnapshotSender
from fairgpu.executors.kubernetes.watch import Watch
from fairgpu.executors.kubernetes.workloads import storage
from fairgpu.executors.kubernetes.workloads.attempts import WorkloadAttempts
from fairgpu.executors.kubernetes.workloads.layout import Layout
from fairgpu.executors.kubernetes.workloads.registry import Workloads
from fairgpu.snapshots.store import SnapshotStore

log = logging.getLogger(__name__)

TICK = 1.0
ORPHAN_TICKS = 600  # An unowned pod is removed after this many ticks. Time spent frozen has no ticks.
CLOSE_WAIT = 2.0  # `close` waits this many seconds for notices and removals that are under way.


class Cluster:
    def __init__(
        self,
        api: Api,
        installation: str,
        settings: Settings,
        report: Callable[[Observation], None],
        snapshots: SnapshotStore,
    ) -> None:
        self._api = api
        self._report = report
        self._nodes = Nodes(settings)
        self._layout = Layout()  # It stays empty unless a namespace is governed.
        self._context = Context(
            api,
            installation,
            settings,
            self._nodes,
            self._pass_on,
            lambda: self._paused is not None,
            SnapshotSender(api, snapshots),
            lambda node: self._on_node.get(node, {}).values(),
            Policies(api, settings.namespace),
        )
        self.workloads = Workloads(api, settings, self._layout, report, self._spawn)
        self._of_workloads = WorkloadAttempts(self._context, self.workloads, self._layout, self._spawn)
        self._pods: dict[str, Pod] = {}  # These are ours, and others' that hold resources, by UID.
        self._on_node: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        self._of_attempt: defaultdict[AttemptId, dict[str, Pod]] = defaultdict(dict)
        self._attempts: dict[AttemptId, tuple[Attempt, asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._removals: dict[str, asyncio.Task[None]] = {}
        self._watches: list[Watch] = []
        self._paused: str | None = None
        self._inherited: set[str] = set()  # These are the UIDs of fairgpu's pods that predate this server.
        self._unclaimed: dict[str, int] = {}  # This counts the ticks for which each pod has had no attempt.
        self._attempts_named = False  # The controller has begun to start or stop its attempts.

    async def open(self) -> None:
        await self._mirror("pods", self._pod_changed, self._pods_listed)
        await self._mirror("nodes", self._node_changed, self._nodes_listed)
        for kind in storage.KINDS if self._context.settings.govern else ():
            await self._mirror(kind, partial(self._layout.see_storage, kind), partial(self._layout.keep_storage, kind))
        self._inherited = {uid for uid, pod in self._pods.items() if pod.attempt}
        if not self._nodes.names():
            log.warning("No node has nvidia.com/gpu and matches kubernetes.node_selector")
        self._review_pause()
        for watch in self._watches:
            self._spawn(watch.follow())
        self._spawn(self._tick())
        self._spawn(self.workloads.run())
        self._spawn(self.workloads.follow_nodes())

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_WAIT):
                while self._removals or any(attempt.owes_notice for attempt, _ in self._attempts.values()):
                    await asyncio.sleep(0.01)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def request(self, launch: Launch, folder: Path, stop_reason: str | None) -> None:
        self._attempts_named = True
        if launch.payload.reference:
            self._of_workloads.request(launch, stop_reason)
            return
        if launch.id not in self._attempts:
            attempt = Attempt(launch, folder, self._context)
            self._attempts[launch.id] = attempt, self._spawn(attempt.run())
            for pod in self._of_attempt.get(launch.id, {}).values():
                attempt.see(pod)
        self._attempts[launch.id][0].request(launch, stop_reason)

    def forget(self, attempt: AttemptId) -> None:
        self._of_workloads.forget(attempt)
        pods = list(self._of_attempt.get(attempt, {}).values())
        if known := self._attempts.pop(attempt, None):
            known[1].cancel()
            pods += [rank.pod for rank in known[0].ranks if rank.pod]
        for pod in pods:
            self._remove(pod)

    async def remove_folders(self, jobs: list[int]) -> str | None:
        nodes = [name for name in self._nodes.names() if not self._nodes.lost(name)]
        return await remove_folders(self._api, self._context.installation, self._context.settings, nodes, jobs)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    # The mirror.

    async def _mirror(
        self, resource: str, see: Callable[[Json, bool], None], listed: Callable[[dict[str, str]], None]
    ) -> None:
        """List a kind now, and have `open` follow it. Scheduling pauses whenever its mirror is stale."""
        self._watches.append(watch := Watch(self._api, resource, see, listed, self._review_pause))
        await watch.load()

    def _pod_changed(self, subject: Json, deleted: bool) -> None:
        pod = self._context.read(subject)
        if self._context.settings.govern:
            self._layout.see_pod(subject, deleted or pod.over)
        self.workloads.see(pod, subject)
        if deleted:
            self.workloads.drop(pod.uid)
        self._of_workloads.see(pod, subject, deleted)
        self._see_pod(pod, deleted)
        if pod.node:
            self._review_node(pod.node)

    def _pods_listed(self, present: dict[str, str]) -> None:
        self._layout.keep_pods(present)
        self.workloads.keep_only(set(present))
        self._of_workloads.keep_only(present)
        for uid in self._pods.keys() - present.keys():
            self._see_pod(self._pods[uid], True)
        for name in self._nodes.names():
            self._review_node(name)

    def _node_changed(self, subject: Json, deleted: bool) -> None:
        name = subject["metadata"]["name"]
        if deleted:
            self._nodes.remove(name)
            self._layout.remove_node(name)
        else:
            self._nodes.update(subject)
            if self._context.settings.govern:
                self._layout.see_node(subject, self._nodes.seen(name))
        self._review_node(name)
        self._review_pause()

    def _nodes_listed(self, present: dict[str, str]) -> None:
        for name in {*self._nodes.names(), *self._layout.hosts}.difference(present.values()):
            self._node_changed({"metadata": {"name": name}}, True)

    def _see_pod(self, pod: Pod, vanished: bool) -> None:
        holding = bool(pod.node) and not pod.over and not vanished
        if holding or (pod.attempt and not vanished):
            self._pods[pod.uid] = pod
        else:
            self._pods.pop(pod.uid, None)
        if pod.node:
            _update_index(self._on_node, pod.node, pod, holding)
        if pod.attempt:
            _update_index(self._of_attempt, pod.attempt, pod, not vanished)
            if known := self._attempts.get(pod.attempt):
                known[0].see(pod, vanished)

    # What follows from it.

    def _pass_on(self, seen: Observation) -> None:
        if isinstance(seen, Ended):  # A leftover pod must be counted before the GPUs come free.
            known = self._attempts.get(seen.id)
            for name in known[0].launch.slots if known else self._of_workloads.nodes_of(seen.id):
                self._review_node(name)
        self._report(seen)

    def _review_node(self, name: str) -> None:
        pods = self._on_node.get(name, {}).values()
        foreign = [pod for pod in pods if self._is_foreign(pod)]
        if seen := self._nodes.observation(name, foreign, lambda: len(foreign) < len(pods) or self._has_attempts(name)):
            self._report(seen)

    def _is_foreign(self, pod: Pod) -> bool:
        """Whether to count the pod as taking room. The controller counts live attempts, but not a lost one's pod."""
        if not pod.attempt:
            return not self._of_workloads.accounts_for(pod)
        if known := self._attempts.get(pod.attempt):
            return known[0].end is not None
        return pod.deleted or pod.uid in self._removals or self._unclaimed.get(pod.uid, 0) > 1

    def _has_attempts(self, node: str) -> bool:
        ours = any(node in attempt.launch.slots and not attempt.end for attempt, _ in self._attempts.values())
        return ours or self._of_workloads.uses(node)

    def _review_pause(self) -> None:
        errors = [f"the Kubernetes API server does not answer ({it.stale})" for it in self._watches if it.stale]
        reason = errors[0] if errors else self._nodes.outage()
        if reason != self._paused:
            log.warning("%s", f"Paused: {reason}" if reason else "No longer paused")
            self._paused = reason
            self._report(Paused(reason))

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK)
            self._nodes.pass_time(TICK, trusted=self._paused is None)
            if self._attempts_named and not self._paused:
                self._sweep()
            lost = {name for name in self._nodes.names() if self._nodes.lost(name)}
            for name in self._nodes.names():
                self._review_node(name)
            for attempt, _ in self._attempts.values() if lost else ():
                if not lost.isdisjoint(attempt.launch.slots):
                    attempt.wake()
            self._of_workloads.wake_on(lost)

    def _sweep(self) -> None:
        """Remove our pods that no attempt owns.

        The controller names all its live attempts together, so once it has named one, the rest are orphans. A bound
        pod that appeared after we began is never touched: we may be deposed, and it may be our successor's.
        """
        orphans = [pod for pod in self._pods.values() if pod.attempt and pod.attempt not in self._attempts]
        self._unclaimed = {pod.uid: self._unclaimed.get(pod.uid, 0) + 1 for pod in orphans}
        for pod in orphans:
            if self._unclaimed[pod.uid] % ORPHAN_TICKS == 0 and (pod.uid in self._inherited or not pod.node):
                log.warning("Removing pod %s, which belongs to no live attempt", pod.name)
                self._remove(pod)

    def _remove(self, pod: Pod) -> None:
        async def remove() -> None:
            release = {"metadata": {"uid": pod.uid, "$deleteFromPrimitiveList/finalizers": [FINALIZER]}}
            while True:
                try:
                    await self._api.patch(pod.name, release)
                    await self._api.delete(pod.name, pod.uid)
                    return
                except ApiError as error:
                    if error.code in (404, 409, 422):  # It is gone, or another pod has its name.
                        return
                await asyncio.sleep(TICK)

        if pod.uid not in self._removals:
            self._removals[pod.uid] = self._spawn(remove())
            self._removals[pod.uid].add_done_callback(lambda _: self._removals.pop(pod.uid))


def _update_index(index: defaultdict[Any, dict[str, Pod]], key: object, pod: Pod, keep: bool) -> None:
    index[key][pod.uid] = pod
    if not keep:
        del index[key][pod.uid]
        if not index[key]:
            del index[key]
