"""Run attempts as pods, one for each rank, which we place ourselves and nothing else restarts.

Read these first:
    executor.py         passes the controller's calls to one event loop, where all the rest runs
    cluster.py          mirrors the nodes and pods, and removes pods that nobody owns
    attempt.py          takes one attempt from creation to its end
    entry.sh            a pod's first process: notice, signal, grace and kill happen there, with or without a server

The cluster:
    settings.py         what an administrator chooses
    access.py           finds the cluster, and checks at the start that we may do what we need
    api.py              the few calls to the API server
    nodes.py            what each node has for us, and when it is lost
    pods.py             what we keep of each pod

An attempt, step by step:
    checks.py           refuses a job that could never run here
    context.py          what all attempts share
    manifest.py         the pod for one rank
    rank.py             what we know of that pod, and the calls that change it
    delivery.py         brings it the job's snapshot
    collector.py        copies its output to a log that outlives it
    folders.py          where those logs are
    stop.py             gives notice, and sees that it is obeyed
    outcome.py          reads from the pods how it ended
    pruning.py          deletes old checkpoints

Into a running pod:
    reach.py            its terminal and ports
    remote_command.py   runs a command in it
    channels.py         the WebSocket protocol under both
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
