"""Sorts other tools' pods into workloads."""

import asyncio
from collections.abc import Callable

from fairgpu.executors.kubernetes.pods import Pod
from fairgpu.executors.kubernetes.settings import Json, Settings
from fairgpu.executors.kubernetes.workloads.model import SCHEDULER, Member, Workload


class Workloads:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.ready = asyncio.Event()  # Until it is set, a workload may be missing or lack members.
        self.on_change: Callable[[Workload], None] = lambda _: None
        self._by_reference: dict[str, Workload] = {}
        self._of_pod: dict[str, Workload] = {}

    def get(self, reference: str) -> Workload | None:
        return self._by_reference.get(reference)

    def of_pod(self, uid: str) -> Workload | None:
        return self._of_pod.get(uid)

    def see(self, pod: Pod, raw: Json) -> None:
        namespace = raw["metadata"]["namespace"]
        if pod.attempt or raw["spec"].get("schedulerName") != SCHEDULER or namespace not in self._settings.govern:
            return
        workload = self._of_pod.setdefault(pod.uid, Workload(namespace, "pod", pod.name, pod.uid))
        self._by_reference[workload.reference] = workload
        workload.members[pod.uid] = Member(pod, raw)
        self.on_change(workload)

    def drop(self, uid: str) -> None:
        if workload := self._of_pod.pop(uid, None):
            del workload.members[uid], self._by_reference[workload.reference]
            self.on_change(workload)

    def keep_only(self, uids: set[str]) -> None:
        for uid in self._of_pod.keys() - uids:
            self.drop(uid)
