"""Where a server runs its jobs. Choosing touches nothing, so that a standby can; only the leader connects."""

import os
from pathlib import Path

from fairgpu.errors import BadInput
from fairgpu.executors import kubernetes
from fairgpu.executors.base import Executor
from fairgpu.executors.kubernetes import Settings
from fairgpu.executors.local import LocalExecutor, folder, this_machine
from fairgpu.executors.local.launching import Launcher
from fairgpu.server import takeover
from fairgpu.store.records import Site
from fairgpu.store.store import Store


class Machine:
    def __init__(self, fake_gpus: int | None, launcher: Launcher | None) -> None:
        self._launcher = launcher
        self._node = this_machine(fake_gpus)

    def site(self, home: Path) -> Site:
        return Site(f"local {folder.identity(home)}", f"the state folder {home} on {self._node.name}")

    def connect(self, home: Path, store: Store, moved: bool) -> Executor:
        store.skip_job_ids(folder.check_leftovers(home, store.live_attempts()))
        return LocalExecutor(home, self._node if moved else takeover.named(self._node, store), self._launcher)


class Cluster:
    def __init__(self, kubeconfig: Path | None, settings: Settings) -> None:
        kubernetes.check_installed()
        if kubeconfig and not os.access(kubeconfig, os.R_OK):
            raise BadInput(f"cannot read {kubeconfig}: give --kubeconfig a file that this user may read")
        self._kubeconfig, self._settings = kubeconfig, settings

    def site(self, home: Path) -> Site:
        return Site(f"kubernetes {self._settings.namespace}", f"the Kubernetes namespace {self._settings.namespace}")

    def connect(self, home: Path, store: Store, moved: bool) -> Executor:
        store.skip_job_ids(kubernetes.LogFolders(home, store.installation, self._settings).last_job())
        return kubernetes.connect(home, store.installation, self._kubeconfig, self._settings)


def choose(
    fake_gpus: int | None, kubeconfig: Path | None, settings: Settings | None, launcher: Launcher | None
) -> Machine | Cluster:
    if launcher and settings:
        raise BadInput("--multi-user is for this machine: remove the `kubernetes:` section from the configuration")
    if fake_gpus is not None:
        if kubeconfig:
            raise BadInput("--fake-gpus is for this machine and --kubeconfig for a cluster: give one or the other")
        return Machine(fake_gpus, launcher)
    if kubeconfig or (settings and os.environ.get("KUBERNETES_SERVICE_HOST")):
        return Cluster(kubeconfig, settings or Settings())
    if settings:
        raise BadInput(
            "the configuration has a `kubernetes:` section, but this server is not in a pod: add --kubeconfig FILE, "
            "or remove the section to schedule this machine"
        )
    return Machine(None, launcher)
