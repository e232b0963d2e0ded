"""A workload is the pods, made by another tool, that count as one job. Each of those pods is a member."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from fairgpu.core.model import State
from fairgpu.executors.base import AttemptId
from fairgpu.executors.kubernetes.pods import Pod
from fairgpu.executors.kubernetes.settings import Json
from fairgpu.executors.kubernetes.workloads.needs import Needs

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]  # It starts a task that ends with the executor.

STOPPED = "fairgpu/stopped"  # A pod has this annotation once we have begun to stop it.


@dataclass(frozen=True, slots=True)
class Member:
    pod: Pod
    raw: Json = field(repr=False)  # This is the whole pod, as the API server last sent it.
    needs: Needs = field(repr=False)

    @property
    def uid(self) -> str:
        return self.pod.uid

    @property
    def name(self) -> str:
        return self.pod.name

    @property
    def namespace(self) -> str:
        return str(self.raw["metadata"]["namespace"])

    @property
    def created(self) -> float:
        return seconds(self.raw["metadata"]["creationTimestamp"])

    @property
    def phase(self) -> str:
        return str(self.raw.get("status", {}).get("phase", "Pending"))

    @property
    def grace(self) -> int:
        return int(self.raw["spec"].get("terminationGracePeriodSeconds", 30))

    @property
    def gates(self) -> list[str]:
        return [gate["name"] for gate in self.raw["spec"].get("schedulingGates", ())]

    @property
    def stays(self) -> bool:
        """Whether it has neither ended nor been told to."""
        return not (self.pod.over or self.pod.deleted or STOPPED in self.pod.annotations)

    @property
    def waits(self) -> bool:
        return self.stays and not self.pod.node

    @property
    def end(self) -> State | None:
        if not self.pod.over:
            return None
        if self.pod.deleted or STOPPED in self.pod.annotations:
            return State.CANCELLED
        return State.SUCCEEDED if self.phase == "Succeeded" else State.FAILED

    @property
    def finished(self) -> float | None:
        states = (each.get("state", {}) for each in self.raw.get("status", {}).get("containerStatuses", ()))
        return max((seconds(at) for it in states if (at := it.get("terminated", {}).get("finishedAt"))), default=None)


@dataclass(eq=False, slots=True)
class Workload:
    """It is changed in place, for as long as its job lasts."""

    namespace: str
    kind: str  # This is in lower case, such as job, raycluster or pod.
    name: str
    uid: str
    members: dict[str, Member] = field(default_factory=dict)  # These are all its pods that exist, by UID.
    size: int = 1  # So many pods must start together. Those that have succeeded no longer count.
    barred: str | None = None  # This says why none of the waiting pods may be bound now.
    failed_starts: int = 0  # So many attempts in a row ended in a setback.
    setback: str | None = None  # A failed start bars it for a while with this reason.
    requeue: bool = False  # Its owner replaces pods that are deleted, and they are then the same job.
    fate: State | None = None  # It has reached this final state, and no more pods will come.
    attempt: AttemptId | None = None  # This is its attempt from `start` until `forget`.

    @property
    def reference(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}/{self.uid}"

    @property
    def waiting(self) -> list[Member]:
        """The pods that have no node yet, oldest first."""
        return sorted(
            (each for each in self.members.values() if each.waits), key=lambda each: (each.created, each.name)
        )


def parse_reference(reference: str) -> tuple[str, str, str, str]:
    """Return a workload's namespace, kind, name and UID."""
    namespace, kind, rest = reference.split("/", 2)
    name, _, uid = rest.partition("/")
    return namespace, kind, name, uid


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()
