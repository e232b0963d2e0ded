"""How fast fairgpu and kube-scheduler fill a cluster with one-GPU pods.

    python benchmarks/kubernetes.py [--nodes 128] [--runs 3]

Each run gets a new control plane from tests/support/local-k8s, so it needs what the tests need. Its nodes have 8 GPUs
and no kubelet. Sixteen clients submit one job for each GPU: to a real fairgpu server on SQLite, or as pods to the API
server. The time is from the first submission until a watch has seen every pod bound.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from http.client import HTTPSConnection
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from fairgpu.executors.base import AttemptId
from fairgpu.executors.kubernetes.manifest import pod_manifest
from fairgpu.executors.kubernetes.settings import GPU, Json, Settings
from tests.support.cluster import IMAGE, KUBECTL, NAMESPACE, SCRIPT, Kubernetes
from tests.support.launches import make_launch
from tests.support.server import Server

GPUS = 8
CLIENTS = 16
HEARTBEAT = 10  # seconds, as a kubelet's

Submit = Callable[[int, int], object]  # given the job's number and its GPUs
Contender = Callable[[Kubernetes], AbstractContextManager[Submit]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=128)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if min(options.nodes, options.runs) < 1:
        parser.error("it takes at least one node and one run")
    contenders: dict[str, Contender] = {
        "fairgpu": fairgpu,
        "kube-scheduler, default rate limit": partial(kube_scheduler, plain_pod, {}),
        "kube-scheduler, limit raised": partial(kube_scheduler, plain_pod, {"qps": 5000, "burst": 5000}),
        "kube-scheduler, limit raised, fairgpu's pods": partial(kube_scheduler, our_pod, {"qps": 5000, "burst": 5000}),
    }
    print(f"{options.nodes * GPUS} pods on {options.nodes} nodes, {len(os.sched_getaffinity(0))} cores")
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for run in range(options.runs):  # in turns, so that other load on the machine hits them all
        for name, contender in contenders.items():
            rates[name].append(measure(contender, options.nodes))
            print(f"Run {run + 1}, {name}: {rates[name][-1]:.0f}, at load {os.getloadavg()[0]:.1f}", flush=True)
    print("\nPods bound per second: median (range)")
    for name, each in rates.items():
        print(f"{name:46} {statistics.median(each):4.0f} ({min(each):.0f} to {max(each):.0f})")


def measure(contender: Contender, nodes: int) -> float:
    with cluster_of(nodes) as cluster, contender(cluster) as submit, ThreadPoolExecutor(CLIENTS) as clients:
        with closing(bindings(cluster)) as bound:
            submit(0, 0)
            next(bound)  # so the scheduler is up, and knows the nodes
            began = time.perf_counter()
            submissions = [clients.submit(submit, number + 1, 1) for number in range(nodes * GPUS)]
            pods_on = Counter(next(bound) for _ in submissions)
            seconds = time.perf_counter() - began
        for submission in submissions:
            submission.result()
    if set(pods_on.values()) != {GPUS}:
        sys.exit(f"Not every node got {GPUS} pods: {pods_on}")
    return len(submissions) / seconds


def bindings(cluster: Kubernetes) -> Generator[str]:
    """The node of each pod, as it is bound."""
    query = {"watch": "true", "resourceVersion": "0", "fieldSelector": "spec.nodeName!="}
    while True:  # the API server ends a watch that falls behind
        with cluster.http.stream("GET", "pods", params=query, timeout=120) as watch:
            for event in map(json.loads, watch.iter_lines()):
                if event["type"] == "ERROR":
                    sys.exit(f"The watch failed: {event['object']['message']}")
                query["resourceVersion"] = event["object"]["metadata"]["resourceVersion"]
                if event["type"] == "ADDED":
                    yield event["object"]["spec"]["nodeName"]


@contextmanager
def cluster_of(nodes: int) -> Iterator[Kubernetes]:
    folder, names, done = Path(tempfile.mkdtemp()), [f"gpu-{n}" for n in range(nodes)], threading.Event()
    try:
        if subprocess.run([SCRIPT, "up", folder, "0"], stdout=subprocess.DEVNULL).returncode:
            sys.exit(1)
        cluster = Kubernetes(folder)
        for name in names:
            cluster.add_node(name, GPUS)
        with ThreadPoolExecutor(1) as thread:
            thread.submit(keep_ready, cluster, names, done)
            try:
                yield cluster
            finally:
                done.set()
    finally:
        subprocess.run([SCRIPT, "down", folder])


def keep_ready(cluster: Kubernetes, names: list[str], done: threading.Event) -> None:
    """Renew the nodes' leases, which is a part of the load that real kubelets bring."""
    leases = f"{cluster.server}/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
    while not done.wait(HEARTBEAT):
        spec = {"renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"}
        for name in names:
            lease = json.dumps({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": spec})
            headers = {"Content-Type": "application/apply-patch+yaml"}
            cluster.http.patch(f"{leases}/{name}?fieldManager=benchmark", content=lease, headers=headers)


@contextmanager
def fairgpu(cluster: Kubernetes) -> Iterator[Submit]:
    config = json.dumps({"kubernetes": {"namespace": NAMESPACE, "image": IMAGE}})
    server = Server(cluster.folder / "fairgpu", config, ("--kubeconfig", cluster.kubeconfig)).start()
    try:
        with server.client() as client:
            yield lambda _, gpus: client.submit(["true"], gpus=gpus)
    finally:
        server.kill()


@contextmanager
def kube_scheduler(pod: Callable[[int, int], Json], limits: Json, cluster: Kubernetes) -> Iterator[Submit]:
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": str(cluster.admin_kubeconfig), **limits},
    }
    file, thread = cluster.folder / "scheduler.json", threading.local()
    file.write_text(json.dumps(config))

    def create(number: int, gpus: int) -> None:
        # The standard library's client, as fairgpu's is, so that submitting takes no more from the scheduler.
        if not hasattr(thread, "connection"):
            thread.connection = HTTPSConnection(cluster.server.removeprefix("https://"), context=cluster.tls)
        body, headers = json.dumps(pod(number, gpus)), {"Content-Type": "application/json"}
        thread.connection.request("POST", f"/api/v1/namespaces/{NAMESPACE}/pods", body.encode(), headers)
        response = thread.connection.getresponse()
        text = response.read()
        assert response.status == 201, text

    command = [KUBECTL.with_name("kube-scheduler"), "--config", file, "--secure-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as scheduler:
        try:
            yield create
        finally:
            scheduler.kill()


def plain_pod(number: int, gpus: int) -> Json:
    container = {"name": "job", "image": IMAGE, "command": ["true"], "resources": {"limits": {GPU: gpus}}}
    return {"metadata": {"name": f"job-{number}"}, "spec": {"containers": [container], "restartPolicy": "Never"}}


def our_pod(number: int, gpus: int) -> Json:
    """It is several times larger, which costs the API server time."""
    launch = make_launch(id=AttemptId(number, 1), command=("true",), slots={"": tuple(range(gpus))})
    pod = pod_manifest(launch, 0, "benchmark", Settings(image=IMAGE))
    del pod["spec"]["schedulerName"]
    return pod


if __name__ == "__main__":
    main()
