"""What an administrator chooses in the `kubernetes` section of the configuration, and where that puts the logs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fairgpu.executors.base import AttemptId
from fairgpu.executors.belongings import Belongings, Owned

Json = dict[str, Any]

GPU = "nvidia.com/gpu"
PRODUCT = f"{GPU}.product"  # GPU Feature Discovery puts this label on nodes.
SCHEDULER = "fairgpu"  # Our own pods have this `schedulerName`, and other tools' pods opt in with it.
DEFAULT_POOL = "default"
CHECKPOINTS = "checkpoints"  # The template's volume of this name holds a folder for each job.
NOBODY = 65534


class Account(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Settings:
    namespace: str = "default"
    image: str | None = None  # This is for jobs that name no image.
    node_selector: Mapping[str, str] = field(default_factory=dict)
    pool_label: str = PRODUCT
    default_model: str | None = None  # The server finds this model in the default pool, and leaves it there.
    topology_label: str = "topology.kubernetes.io/zone"
    secrets: tuple[str, ...] = ()  # Every job may ask for these.
    budgets: Mapping[str, Owned] = field(default_factory=dict)
    users: Mapping[str, Account] = field(default_factory=dict)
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
    def template_container(self) -> Json:
        container: Json = (self.template_spec.get("containers") or [{}])[0]
        return container

    @property
    def template_claims(self) -> dict[str, str]:
        """The names of the template's volumes, by their claims."""
        volumes = [each for each in self.template_spec.get("volumes") or [] if each.get("persistentVolumeClaim")]
        return {each["persistentVolumeClaim"].get("claimName"): each.get("name") for each in volumes}

    def template_security(self, key: str) -> Any:
        of_pod, own = (part.get("securityContext") or {} for part in (self.template_spec, self.template_container))
        return own.get(key, of_pod.get(key))

    @property
    def belongings(self) -> Belongings:
        return Belongings(self.secrets, self.budgets)

    def account(self, user: str) -> Account | None:
        """None leaves it to the template. Once some users have uids, no image may choose one, or it could be theirs."""
        if user in self.users or not self.users or self.template_security("runAsUser") is not None:
            return self.users.get(user)
        return Account(NOBODY, NOBODY)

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
