"""A workload is the pods, made by another tool, that count as one job. Each of those pods is a member."""

from dataclasses import dataclass, field
from datetime import datetime

from fairgpu.core.model import State
from fairgpu.executors.base import AttemptId
from fairgpu.executors.kubernetes.pods import Pod
from fairgpu.executors.kubernetes.settings import Json

SCHEDULER = "fairgpu"  # A pod opts in with this `schedulerName`.


@dataclass(frozen=True, slots=True)
class Member:
    pod: Pod
    raw: Json = field(repr=False)  # This is the whole pod, as the API server last sent it.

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
    def waits(self) -> bool:
        return not (self.pod.node or self.pod.over)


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


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()
