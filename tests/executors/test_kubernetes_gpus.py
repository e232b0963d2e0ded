"""What nodes' labels and resources come to, as the device plugins and the clouds write them."""

import pytest

from fairgpu.executors.kubernetes import Settings
from fairgpu.executors.kubernetes.nodes import Nodes
from fairgpu.executors.kubernetes.pods import read_pod

GPU, GKE, MACHINE = "nvidia.com/gpu", "cloud.google.com/gke-", "node.kubernetes.io/instance-type"


def discovered(product, count=8, replicas=1, strategy="none"):
    labels = {"product": product, "count": count, "replicas": replicas, "sharing-strategy": strategy}
    return {f"{GPU}.{key}": str(value) for key, value in labels.items()}


def gke_shared(strategy):
    return {f"{GKE}gpu-sharing-strategy": strategy, f"{GKE}max-shared-clients-per-gpu": "4"}


def seen(labels, capacity=8, allocatable=None, pods=(), nodes=None):
    capacity = {key: str(n) for key, n in (capacity if isinstance(capacity, dict) else {GPU: capacity}).items()}
    room = capacity if allocatable is None else {GPU: str(allocatable)}
    status = {"capacity": capacity, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    nodes = nodes or Nodes(Settings())
    nodes.update({"metadata": {"name": "a", "labels": labels}, "status": status})
    return nodes.observation("a", pods, lambda: False)


SLICED = discovered("L4-SHARED", replicas=4, strategy="time-slicing")


@pytest.mark.parametrize(
    ("labels", "capacity", "gpus", "why"),
    [
        (SLICED, 32, 8, None),
        (SLICED, 8, 8, None),  # Sharing was just turned off.
        (SLICED, {GPU: 8, "nvidia.com/mig-1g.10gb": 42}, 2, None),
        (discovered("H100", replicas=4), {GPU: 0, f"{GPU}.shared": 32}, 0, "nvidia.com/gpu.shared"),
        (discovered("L4-SHARED", replicas=4, strategy="mps"), 32, 0, "MPS"),
        (discovered("A100-MIG-1g.10gb", count=56), 56, 56, None),  # Slices are isolated, and have their own pool.
        (discovered("A100", replicas=0), {"nvidia.com/mig-1g.10gb": 56}, 0, "mig-1g.10gb"),
        (discovered("A100"), {GPU: 6, "nvidia.com/mig-1g.10gb": 14}, 6, None),
        (gke_shared("time-sharing"), 4, 1, None),
        (gke_shared("time-sharing"), 8, 0, "time-sharing"),
        (gke_shared("mps"), 4, 0, "MPS"),
        ({"karpenter.k8s.aws/instance-gpu-count": "1"}, 4, 0, "offers 4 GPUs but has 1"),
        ({"karpenter.k8s.aws/instance-gpu-count": "4", f"{GPU}.replicas": "many"}, 4, 4, None),
    ],
)
def test_only_real_gpus_are_counted(labels, capacity, gpus, why):
    node = seen(labels, capacity)
    assert len(node.gpus) == gpus
    assert why in node.cordon if why else node.cordon is None


def test_replicas_that_are_unhealthy_or_held_by_others_take_whole_gpus():
    def pod(namespace, gpus):
        metadata = {"name": "p", "namespace": namespace, "uid": "u", "resourceVersion": "1"}
        spec = {"containers": [{"resources": {"requests": {GPU: str(gpus)}}}]}
        return read_pod({"metadata": metadata, "spec": spec}, "lab", "jobs")

    assert seen(SLICED, 32, allocatable=28).unhealthy_gpus == 1
    node = seen(SLICED, 32, pods=[pod("web", 0), pod("b", 2), pod("b", 1), pod("a", 9)])
    assert (node.taken[0], node.bypassing) == (8, (("a", 5), ("b", 3)))


@pytest.mark.parametrize(
    ("labels", "pool"),
    [
        ({**discovered("NVIDIA-L4"), f"{GKE}accelerator": "nvidia-l4"}, "NVIDIA-L4"),
        ({f"{GKE}accelerator": "nvidia-l4", MACHINE: "g2-standard-8"}, "nvidia-l4"),
        ({f"{GKE}accelerator": "a100", f"{GKE}gpu-partition-size": "1g.5gb"}, "a100-mig-1g.5gb"),
        ({"karpenter.k8s.aws/instance-gpu-name": "h100", MACHINE: "p5.48xlarge"}, "h100"),
        ({"eks.amazonaws.com/instance-gpu-name": "l4"}, "l4"),
        ({"karpenter.azure.com/sku-gpu-name": "A100"}, "A100"),
        ({MACHINE: "g6e.12xlarge"}, "g6e"),
        (
            {MACHINE: "Standard_NC24ads_A100_v4", "kubernetes.azure.com/accelerator": "nvidia"},
            "Standard_NC24ads_A100_v4",
        ),
        ({MACHINE: "k3s"}, "default"),
    ],
)
def test_each_model_has_its_own_pool(labels, pool):
    assert seen(labels).pool == pool
    assert seen(labels, nodes=Nodes(Settings(pool_label="example.com/pool"))).pool == "default"


def test_a_restart_of_the_plugins_changes_neither_the_pool_nor_the_count():
    nodes, cloud = Nodes(Settings()), {MACHINE: "g6.48xlarge"}
    seen(SLICED | cloud, 32, nodes=nodes)
    for capacity, unhealthy in [(0, 8), (32, 0)]:
        node = seen(cloud, capacity, nodes=nodes)
        assert (node.pool, len(node.gpus), node.unhealthy_gpus) == ("L4-SHARED", 8, unhealthy)


@pytest.mark.parametrize("govern", [{}, {"lab": ("a",)}])
def test_a_node_without_the_templates_huge_pages_takes_none_of_our_pods(govern):
    template = {"spec": {"containers": [{"resources": {"limits": {"hugepages-2Mi": "64Mi"}}}]}}
    for pages in 0, 1 << 30:
        node = seen({}, {GPU: 8, "hugepages-2Mi": pages}, nodes=Nodes(Settings(pod_template=template, govern=govern)))
        why, other = (node.exclusive, node.cordon) if govern else (node.cordon, node.exclusive)
        assert ("64Mi of hugepages-2Mi" in (why or ""), other) == (not pages, None)
