"""Where a server runs its jobs. Choosing touches nothing, so that a standby can; only the leader connects."""

import os
from contextlib import suppress
from pathlib import Path

from fairgpu.errors import BadInput
from fairgpu.executors import kubernetes
from fairgpu.executors.base import Executor
from fairgpu.executors.kubernetes import Settings
from fairgpu.executors.local import LocalExecutor, folder, this_machine
from fairgpu.executors.local.launching import Launcher
from fairgpu.executors.local.machine import managing
from fairgpu.executors.local.signs import Signs
from fairgpu.server import takeover
from fairgpu.store.records import Site
from fairgpu.store.store import Store


class Machine:
    def __init__(self, fake_gpus: int | None, launcher: Launcher | None) -> None:
        self._fake_gpus, self._launcher = fake_gpus, launcher or Launcher()
        self.node = this_machine(fake_gpus)

    def manage(self, option: str | None, configured: str | None) -> None:
        self.node = managing(self.node, option, configured)

    def site(self, home: Path) -> Site:
        return Site(f"local {folder.identity(home)}", f"the state folder {home} on {self.node.name}")

    def journal(self, home: Path, installation: str) -> Path:
        return home / f"journal.{installation}"

    def connect(self, home: Path, store: Store, moved: bool) -> Executor:
        last = folder.check_leftovers(home, store.live_attempts())
        for orphan in Signs(home).orphans():  # They still write to the checkpoint folders of their ids.
            orphan.connection.close()
            last = max(last, orphan.id.job)
        store.skip_job_ids(last)
        self.home, self.node = home, self.node if moved else takeover.named(self.node, store)
        self._launcher.confine(self._fake_gpus)
        return LocalExecutor(home, self.node, self._launcher)


class Cluster:
    def __init__(self, kubeconfig: Path | None, settings: Settings) -> None:
        kubernetes.check_installed()
        if kubeconfig and not os.access(kubeconfig, os.R_OK):
            raise BadInput(f"cannot read {kubeconfig}: give --kubeconfig a file that this user may read")
        self._kubeconfig, self._settings = kubeconfig, settings

    def manage(self, option: str | None, configured: str | None) -> None:
        if option is not None or configured is not None:
            raise BadInput("--gpus and `gpus:` are for this machine, not for a cluster: leave them out")

    def site(self, home: Path) -> Site:
        return Site(f"kubernetes {self._settings.namespace}", f"the Kubernetes namespace {self._settings.namespace}")

    def journal(self, home: Path, installation: str) -> Path:
        """It lies beside the logs, since a standby sees those."""
        folder = kubernetes.LogFolders(home, installation, self._settings).root / installation
        with suppress(OSError):  # The executor says what is wrong with it.
            folder.mkdir(mode=0o750, parents=True, exist_ok=True)
        return folder / "journal"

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
