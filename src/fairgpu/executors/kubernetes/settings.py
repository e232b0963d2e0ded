"""What an administrator chooses in the `kubernetes` section of the configuration, and where that puts the logs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairgpu.executors.base import AttemptId

Json = dict[str, Any]

GPU = "nvidia.com/gpu"
CHECKPOINTS = "checkpoints"  # The template's volume of this name holds a folder for each job.


@dataclass(frozen=True, slots=True)
class Settings:
    namespace: str = "default"
    image: str | None = None  # This is for jobs that name no image.
    node_selector: Mapping[str, str] = field(default_factory=dict)
    pool_label: str = "nvidia.com/gpu.product"
    topology_label: str = "topology.kubernetes.io/zone"
    secrets: tuple[str, ...] = ()  # Jobs may ask only for these.
    govern: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Each namespace may charge these budgets.
    pod_template: Json = field(default_factory=dict)  # It has a pod's `metadata` and `spec`.
    log_dir: Path | None = None  # None puts the logs in the state folder.
    start_timeout: float = 900  # Every rank must run within this many seconds.
    node_timeout: float = 120  # A node's attempts are lost once it has been NotReady for this many seconds.

    @property
    def template_spec(self) -> Json:
        spec: Json = self.pod_template.get("spec", {})
        return spec

    @property
    def keeps_checkpoints(self) -> bool:
        return any(volume.get("name") == CHECKPOINTS for volume in self.template_spec.get("volumes") or [])


class LogFolders:
    """A rank's log is in <log_dir>/<installation>/<job>.<attempt>/<rank>."""

    def __init__(self, home: Path, installation: str, settings: Settings) -> None:
        self.root = (settings.log_dir or home / "attempts").resolve()
        self._ours = self.root / installation
        self.snapshots = self._ours / "snapshots"  # They lie beside the logs, where a standby sees them.

    def of(self, attempt: AttemptId) -> Path:
        return self._ours / f"{attempt.job}.{attempt.number}"

    def last_job(self) -> int:
        """The highest job id with files here. A restored database must not reuse it, or a new job would get them."""
        return max((int(each.stem) for each in self._ours.glob("*.*") if each.stem.isdecimal()), default=0)
