"""Run attempts as pods, one for each rank, which fairgpu places itself and nothing else restarts.

Read these first:
    executor.py         passes the controller's calls to one event loop, where all the rest runs
    cluster.py          mirrors the nodes and pods, and removes pods that nobody owns
    attempt.py          takes one attempt from creation to its end
    entry.sh            a pod's first process, which does notice, signal, grace and kill with or without a server

The cluster:
    settings.py         what an administrator chooses, and where logs are kept
    access.py           finds the cluster, and checks fairgpu's permissions at the start
    credential_plugin.py  runs the program that a kubeconfig names for its credentials
    api.py              the calls to the API server
    watch.py            follows one kind of object, through errors and overload
    websocket.py        the protocol of `attach`, `exec` and `portforward`
    nodes.py            what each node has free, and when it is lost
    gpu_labels.py       the model and the real number of its GPUs
    pods.py             what is kept of each pod

An attempt, step by step:
    job_checks.py       refuses a job that could never run here
    manifest.py         writes the pod for one rank
    admission.py        creates it, with the amounts that a quota or a LimitRange demands
    devices.sh          finds a privileged pod's own GPUs
    blame.py            tells a node that cannot start containers from a job that cannot be started
    accounts.py         runs it as its owner's uid
    network.py          keeps other people's pods from connecting to it
    rank.py             what is known of that pod, and the calls that change it
    snapshot_sender.py  sends it the job's snapshot
    log_collector.py    copies its output to a log that outlives it
    interactive.py      its terminal, its ports and `fairgpu exec`
    stop.py             gives notice, and sees that it is obeyed
    outcome.py          reads from the pods how the attempt ended
    pruning.py          deletes old checkpoints
    folder_trial.py     tries for `doctor` whether users can write checkpoints

The pods that other tools make are scheduled by workloads/.
"""

from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from fairgpu.errors import BadInput
from fairgpu.executors.base import Executor
from fairgpu.executors.kubernetes.settings import LogFolders, Settings

__all__ = ["LogFolders", "Settings", "check_installed", "connect"]


def check_installed() -> None:
    if not find_spec("lightkube"):
        raise BadInput(
            "Kubernetes support is not installed: run pip install '.[kubernetes]' in fairgpu's source folder"
        )


def connect(
    home: Path, installation: str, kubeconfig: Path | None, settings: Settings, pools: Mapping[str, str] | None = None
) -> Executor:
    """An executor for the cluster of `kubeconfig`, or for the one that we run in. It changes nothing until opened.

    `pools` has the pool of each node that the database knows.
    """
    from fairgpu.executors.kubernetes.access import check_access, default_model, find_cluster
    from fairgpu.executors.kubernetes.executor import KubernetesExecutor

    endpoint = find_cluster(kubeconfig)
    check_access(endpoint, installation, settings)
    settings = replace(settings, default_model=default_model(endpoint, pools or {}))
    return KubernetesExecutor(endpoint, installation, settings, LogFolders(home, installation, settings))
