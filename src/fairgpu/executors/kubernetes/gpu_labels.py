"""What a node's labels say of its GPUs: their model, and how many real ones are behind `nvidia.com/gpu`."""

import re
from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

from fairgpu.executors.kubernetes.pods import quantity
from fairgpu.executors.kubernetes.settings import GPU, PRODUCT, Json

Labels = Mapping[str, str]

_GKE = "cloud.google.com/gke-"
_CLOUDS = ("karpenter.k8s.aws/instance-gpu-", "eks.amazonaws.com/instance-gpu-", "karpenter.azure.com/sku-gpu-")
_MODELS = (f"{_GKE}accelerator", *(f"{cloud}name" for cloud in _CLOUDS), "k8s.amazonaws.com/accelerator")
_NO_INSTANCE_TYPE = ("", "k3s", "rke2")  # These distributions give every node their own name.


class Gpus(NamedTuple):
    real: int
    unhealthy: int = 0
    unusable: str | None = None  # This says why none of them can be given to a job.


def model(labels: Labels) -> str | None:
    """GPU Feature Discovery knows best, then the cloud's name for the GPU, and then its name for the machine."""
    if labels.get(PRODUCT):
        return labels[PRODUCT]
    if name := next(filter(None, map(labels.get, _MODELS)), None):
        partition = labels.get(f"{_GKE}gpu-partition-size")
        return f"{name}-mig-{partition}" if partition else name
    machine = labels.get("node.kubernetes.io/instance-type", "")
    if machine in _NO_INSTANCE_TYPE:
        return None
    family = re.fullmatch(r"([gp]r?\d[a-z0-9-]*)\.[a-z0-9-]+", machine)  # All sizes of an EC2 family have one model.
    return family[1] if family else machine


def count_gpus(labels: Labels, status: Json) -> Gpus:
    """A node that shares its GPUs advertises several replicas of each.

    NVIDIA's plugin gives out a replica of the least used GPU, so a job is alone on its GPU as long as no more replicas
    are used than there are GPUs. Under MPS a replica is only a part of a GPU, and GKE's plugin picks any replica.
    """
    capacity = {name: int(quantity(amount)) for name, amount in status.get("capacity", {}).items()}
    offered = capacity.get(GPU, 0)
    parts = sorted(name for name, n in capacity.items() if n and name.startswith((f"{GPU}.", "nvidia.com/mig-")))
    if not offered:
        return _unusable(f"it offers only parts of GPUs ({', '.join(parts)})") if parts else Gpus(0)
    # Replicas that have a name of their own are not among these.
    replicas = 1 if capacity.get(f"{GPU}.shared") else _number(labels, f"{GPU}.replicas")
    strategy, clients = labels.get(f"{GPU}.sharing-strategy"), _number(labels, f"{_GKE}max-shared-clients-per-gpu")
    if clients > 1:
        replicas, strategy = clients, labels.get(f"{_GKE}gpu-sharing-strategy")
    elif not parts and offered <= _number(
        labels, f"{GPU}.count"
    ):  # The labels may be a minute older than the capacity.
        replicas = 1
    if replicas > 1 and strategy == "mps":
        return _unusable("MPS divides each of its GPUs")
    if clients > 1 and offered > clients:
        return _unusable("GKE's time-sharing would put several jobs on one of its GPUs")
    real = next((_number(labels, key) for cloud in _CLOUDS if labels.get(key := f"{cloud}count")), offered)
    if offered > real and not labels.get(PRODUCT):
        return _unusable(f"it offers {offered} GPUs but has {real}, and no GPU Feature Discovery to say why")
    unhealthy = max(offered - int(quantity(status.get("allocatable", {}).get(GPU, "0"))), 0)
    return Gpus(ceil(offered / replicas), ceil(unhealthy / replicas))


def _unusable(why: str) -> Gpus:
    return Gpus(0, 0, f"{why}. Turn its GPU sharing off to use it")


def _number(labels: Labels, key: str) -> int:
    return max(int(text), 1) if (text := labels.get(key, "")).isdecimal() else 1
