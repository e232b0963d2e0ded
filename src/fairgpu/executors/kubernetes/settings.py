"""What an administrator chooses. The `kubernetes` section of the configuration file fills it in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

GPU = "nvidia.com/gpu"
CHECKPOINTS = "checkpoints"  # the template's volume of this name holds a folder for each job


@dataclass(frozen=True, slots=True)
class Settings:
    namespace: str = "default"
    image: str | None = None  # for jobs that name none
    node_selector: Mapping[str, str] = field(default_factory=dict)
    pool_label: str = "nvidia.com/gpu.product"
    topology_label: str = "topology.kubernetes.io/zone"
    secrets: tuple[str, ...] = ()  # those that jobs may ask for
    pod_template: Json = field(default_factory=dict)  # a pod's `metadata` and `spec`
    log_dir: Path | None = None  # None: in the state folder
    start_timeout: float = 900  # seconds until every rank must run
    node_timeout: float = 120  # seconds for which a node may be NotReady before its attempts are lost

    @property
    def template_spec(self) -> Json:
        spec: Json = self.pod_template.get("spec", {})
        return spec

    @property
    def keeps_checkpoints(self) -> bool:
        return any(volume.get("name") == CHECKPOINTS for volume in self.template_spec.get("volumes") or [])
