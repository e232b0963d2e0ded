"""What all attempts share."""

from collections.abc import Callable
from dataclasses import dataclass

from fairgpu.executors.base import Observation
from fairgpu.executors.kubernetes.api import Api
from fairgpu.executors.kubernetes.delivery import Courier
from fairgpu.executors.kubernetes.nodes import Nodes
from fairgpu.executors.kubernetes.pods import Pod, read_pod
from fairgpu.executors.kubernetes.settings import Json, Settings


@dataclass(frozen=True, slots=True)
class Context:
    api: Api
    installation: str
    settings: Settings
    nodes: Nodes
    report: Callable[[Observation], None]
    paused: Callable[[], bool]
    courier: Courier

    def read(self, pod: Json) -> Pod:
        return read_pod(pod, self.installation, self.settings.namespace)
