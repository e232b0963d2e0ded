"""Run attempts as pods, one for each rank, which we place ourselves and nothing else restarts.

settings.py     what an administrator chooses
access.py       finds the cluster, and checks at the start that we may do what we need
api.py          the few calls to the API server
executor.py     passes the controller's calls to one event loop, where all the rest runs
cluster.py      mirrors the nodes and pods, and removes pods that nobody owns
nodes.py        what each node has for us, and when it is lost
pods.py         what we keep of each pod
attempt.py      takes one attempt from creation to its end
rank.py         the calls that change one of its pods
outcome.py      reads its end from its pods
manifest.py     the pod for one rank
entry.sh        its first process: notice, signal, grace and kill happen there, with or without a server
delivery.py     brings it the job's snapshot
execution.py    runs a command in it
channels.py     the WebSocket protocol under that, and under reach.py
collector.py    copies a rank's output to a log that outlives the pod
reach.py        connects to a pod's terminal and ports
folders.py      where those logs are
pruning.py      deletes old checkpoints
"""

from importlib.util import find_spec
from pathlib import Path

from fairgpu.errors import BadInput
from fairgpu.executors.base import Executor
from fairgpu.executors.kubernetes.folders import LogFolders
from fairgpu.executors.kubernetes.settings import Settings

__all__ = ["LogFolders", "Settings", "check_installed", "connect"]


def check_installed() -> None:
    if not find_spec("lightkube"):
        raise BadInput(
            "Kubernetes support is not installed: run pip install '.[kubernetes]' in fairgpu's source folder"
        )


def connect(home: Path, installation: str, kubeconfig: Path | None, settings: Settings) -> Executor:
    """An executor for the cluster of `kubeconfig`, or for the one that we run in. It changes nothing until opened."""
    from fairgpu.executors.kubernetes.access import check_access, find_cluster
    from fairgpu.executors.kubernetes.executor import KubernetesExecutor

    endpoint = find_cluster(kubeconfig)
    check_access(endpoint, installation, settings)
    return KubernetesExecutor(endpoint, installation, settings, LogFolders(home, installation, settings))
