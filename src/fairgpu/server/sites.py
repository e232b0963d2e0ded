"""Where a server runs its jobs: on this machine, on Kubernetes or through Slurm.

Choosing a site has no side effects, so a standby can do it; only the leader connects. This file also chooses the site's
source of GPU telemetry, and takes over a database whose last server ran at another site.
"""

import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fairgpu.config import Config
from fairgpu.controller.controller import Controller
from fairgpu.controller.inventory import Inventory
from fairgpu.controller.lab import load
from fairgpu.controller.telemetry_monitor import Monitor
from fairgpu.core.policy import Policy
from fairgpu.errors import BadInput, FairgpuError
from fairgpu.executors import kubernetes
from fairgpu.executors.base import AttemptId, Executor, NodeSeen
from fairgpu.executors.kubernetes import Settings
from fairgpu.executors.kubernetes.manifest import pod_name
from fairgpu.executors.local import LocalExecutor, state_folder, this_machine
from fairgpu.executors.local.launcher_client import Launcher
from fairgpu.executors.local.liveness import LivenessSockets
from fairgpu.executors.local.machine import managing
from fairgpu.executors.slurm.executor import SlurmExecutor
from fairgpu.executors.slurm.reading import read_cluster_name
from fairgpu.health.faults import Fault, ReportFault
from fairgpu.state.clock import Clock
from fairgpu.store.records import Site
from fairgpu.store.store import Store
from fairgpu.telemetry.gpu_users import Users
from fairgpu.telemetry.kernel_log import KernelLog
from fairgpu.telemetry.sampling import Gpus
from fairgpu.units import count

log = logging.getLogger("fairgpu")


class Machine:
    def __init__(self, fake_gpus: int | None, launcher: Launcher | None, gpus: str | None, config: Config) -> None:
        self._fake_gpus, self._launcher = fake_gpus, launcher or Launcher()
        self.node = managing(this_machine(fake_gpus), gpus, config.gpus)

    def site(self, home: Path) -> Site:
        return Site(f"local {state_folder.identity(home)}", f"the state folder {home} on {self.node.name}")

    def journal(self, home: Path, installation: str) -> Path:
        return home / f"journal.{installation}"

    def connect(self, home: Path, store: Store, moved: bool) -> Executor:
        last = state_folder.check_leftovers(home, store.live_attempts())
        # Orphaned jobs still write to their checkpoint folders, so their ids must not be reused.
        for orphan in LivenessSockets(home).orphans():
            orphan.connection.close()
            last = max(last, orphan.id.job)
        store.skip_job_ids(last)
        self.home, self.node = home, self.node if moved else keep_old_name(self.node, store)
        self._launcher.confine(self._fake_gpus)
        return LocalExecutor(home, self.node, self._launcher)


class Cluster:
    def __init__(self, kubeconfig: Path | None, gpus: str | None, config: Config) -> None:
        kubernetes.check_installed()
        if kubeconfig and not os.access(kubeconfig, os.R_OK):
            raise BadInput(f"cannot read {kubeconfig}: give --kubeconfig a file that this user may read")
        _check_for_cluster(gpus, config)
        self._kubeconfig, self.settings = kubeconfig, config.kubernetes or Settings()

    def site(self, home: Path) -> Site:
        return Site(f"kubernetes {self.settings.namespace}", f"the Kubernetes namespace {self.settings.namespace}")

    def journal(self, home: Path, installation: str) -> Path:
        """The journal is kept beside the logs, on storage that a standby can read too."""
        folder = kubernetes.LogFolders(home, installation, self.settings).root / installation
        with suppress(OSError):  # The executor reports an unusable folder.
            folder.mkdir(mode=0o750, parents=True, exist_ok=True)
        return folder / "journal"

    def connect(self, home: Path, store: Store, moved: bool) -> Executor:
        store.skip_job_ids(kubernetes.LogFolders(home, store.installation, self.settings).last_job())
        newest = {node.name: node for _, node in store.node_history()}
        pools = {name: node.pool for name, node in newest.items() if node.state}
        return kubernetes.connect(home, store.installation, self._kubeconfig, self.settings, pools)


class Slurm:
    def __init__(self, gpus: str | None, config: Config) -> None:
        if config.kubernetes:
            raise BadInput("--slurm cannot be used with a `kubernetes:` section: remove that from the configuration")
        _check_for_cluster(gpus, config)
        self._name = read_cluster_name()

    def site(self, home: Path) -> Site:
        return Site(f"slurm {self._name}", f"the Slurm cluster {self._name}")

    def journal(self, home: Path, installation: str) -> Path:
        return home / f"journal.{installation}"

    def connect(self, home: Path, store: Store, moved: bool) -> Executor:
        return SlurmExecutor(home)


Place = Machine | Cluster | Slurm


def _check_for_cluster(gpus: str | None, config: Config) -> None:
    if gpus is not None or config.gpus is not None:
        raise BadInput("--gpus and `gpus:` are for this machine, not for a cluster: leave them out")
    if (exporter := config.telemetry.dcgm_exporter) and "{node}" not in exporter:
        raise BadInput(
            "telemetry.dcgm_exporter would ask one exporter about every node: put {node} where the node's name goes"
        )


def choose(
    fake_gpus: int | None,
    kubeconfig: Path | None,
    launcher: Launcher | None,
    gpus: str | None,
    config: Config,
    slurm: bool = False,
) -> Place:
    if slurm:
        return Slurm(gpus, config)
    settings = config.kubernetes
    if launcher and settings:
        raise BadInput("--multi-user is for this machine: remove the `kubernetes:` section from the configuration")
    if fake_gpus is not None:
        if kubeconfig:
            raise BadInput("--fake-gpus is for this machine and --kubeconfig for a cluster: give one or the other")
        return Machine(fake_gpus, launcher, gpus, config)
    if kubeconfig or (settings and os.environ.get("KUBERNETES_SERVICE_HOST")):
        return Cluster(kubeconfig, gpus, config)
    if settings:
        raise BadInput(
            "the configuration has a `kubernetes:` section, but this server is not in a pod: add --kubeconfig FILE, "
            "or remove the section to schedule this machine"
        )
    return Machine(None, launcher, gpus, config)


def check_site(ours: Site, theirs: Site | None, live: int) -> None:
    """Refuse to take over attempts at another site, which would be started again and have their GPUs given away."""
    if theirs and live and theirs.key != ours.key:
        raise FairgpuError(
            f"the database has {count(live, 'job')} running in {theirs.name}, which a server in {ours.name} cannot "
            "take over. Start the server there. If those jobs are gone for good, start this one once with --abandon"
        )


def abandon(store: Store, policy: Policy, clock: Clock) -> None:
    """Treat every node as gone. The new executor is then told to stop their attempts, and reports them as lost."""
    lab = load(store, policy, clock.now())[0]
    Inventory().apply(lab.nodes, lab.repairs)
    store.commit(lab.plan()[1], clock.mark(lab.scheduler.now))


def keep_old_name(node: NodeSeen, store: Store) -> NodeSeen:
    """A renamed host keeps its old name while it has jobs or a drain. As a new node it would lose both."""
    newest = {record.name: record for _, record in store.node_history()}
    old = next((record for record in newest.values() if record.state), None)
    if old is None or old.name == node.name or not (old.drain or store.live_attempts()):
        return node
    log.warning(
        "the host was renamed, but its node keeps the old name until a restart finds it empty and not drained",
        extra={"fields": {"host": node.name, "node": old.name}},
    )
    return replace(node, name=old.name)


def telemetry_monitor(
    controller: Controller, config: Config, place: Place, fake_gpus: bool, kernel_log: KernelLog | None
) -> Monitor:
    settings, health, installation = config.telemetry, controller.health, controller.store.installation
    namespace = (config.kubernetes or Settings()).namespace

    def pod_of(attempt: AttemptId, rank: int) -> tuple[str, str]:
        return namespace, pod_name(installation, attempt, rank)

    users = Users(place.node, place.home, settings.outsider_memory) if isinstance(place, Machine) else None
    if isinstance(slurm := controller.executor, SlurmExecutor):
        return Monitor(
            controller,
            settings,
            Gpus(settings, _if_governed(slurm, health.report_fault), config.health.xids, None, False),
        )
    real = bool(users and not fake_gpus)
    kernel_log = (kernel_log or KernelLog()) if real else None
    gpus = Gpus(settings, health.report_fault, config.health.xids, users or pod_of, real, kernel_log)
    return Monitor(controller, settings, gpus)


def _if_governed(slurm: SlurmExecutor, report: ReportFault) -> ReportFault:
    """Watching changes nothing, so a fault of a watched node must open no repair."""

    def consider(fault: Fault) -> None:
        if fault.node in slurm.status.governed_nodes:
            report(fault)
        else:
            log.warning("a watched node has a fault", extra={"fields": {"node": fault.node, "cause": fault.message}})

    return consider
