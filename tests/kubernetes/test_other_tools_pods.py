"""Other tools' pods in the queue of a real server, which has only the rights that deploy/ gives it."""

import json

import pytest

from tests.support.cluster import IMAGE, NAMESPACE, NODES
from tests.support.server import Server
from tests.support.waiting import eventually

BUDGETS = {"vision": {"share": 1}, "language": {"share": 1, "budgets": {"base": {"share": 1}, "chat": {"share": 1}}}}
GOVERN = {"eyes": ["vision"], "words": ["language"]}
JAX = {"name": "v1", "served": True, "storage": True}
JAX["schema"] = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
JAX_DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "jaxjobs.kubeflow.org"},
    "spec": {
        "group": "kubeflow.org",
        "scope": "Namespaced",
        "names": {"kind": "JAXJob", "plural": "jaxjobs"},
        "versions": [JAX],
    },
}


def template(budget=None, labels=None, annotations=None, **spec):
    container = {"name": "main", "image": IMAGE, "resources": {"limits": {"nvidia.com/gpu": 2}}}
    labels = (labels or {}) | ({"fairgpu/budget": budget} if budget else {})
    spec |= {"schedulerName": "fairgpu", "restartPolicy": "Never", "containers": [container]}
    return {"metadata": {"labels": labels, "annotations": annotations or {}}, "spec": spec}


def pod(namespace, name, *arguments, **options):
    made = template(*arguments, **options)
    made["metadata"] |= {"namespace": namespace, "name": name}
    return {"apiVersion": "v1", "kind": "Pod", **made}


def job(namespace, name, size, *arguments, **options):
    spec = {"parallelism": size, "completions": size, "template": template(*arguments, **options)}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"namespace": namespace, "name": name}, "spec": spec}


@pytest.fixture
def serve(kubernetes, tmp_path):
    kubernetes.govern(*GOVERN)
    servers = []

    def make(govern):
        config = {"budgets": BUDGETS, "kubernetes": {"namespace": NAMESPACE, "image": IMAGE, "govern": govern}}
        options = ("--kubeconfig", kubernetes.kubeconfig)
        servers.append(Server(tmp_path / str(len(servers)), json.dumps(config), options))
        return servers[-1]

    yield make
    for server in servers:
        if server.process:
            server.kill()
            assert "Traceback" not in server.log
    for namespace in GOVERN:
        kubernetes.kubectl("-n", namespace, "delete", "jobs", "--all", "--wait=false")


def test_a_namespace_that_is_missing_or_gives_no_rights_is_named_and_does_not_stop_the_server(serve):
    server = serve({"default": ["vision"], "deleted": ["vision"]}).start()
    for namespace in "default", "deleted":
        assert f"kubectl -n {namespace} create rolebinding fairgpu-govern" in server.log


def test_workloads_wait_with_reasons_that_kubectl_shows_and_stay_the_same_jobs(serve, kubernetes):
    kubernetes.kubectl("apply", "-f", "-", stdin=json.dumps(JAX_DEFINITION))
    server = serve(GOVERN).start()
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "JAXJob"}
    jax = owner | {"metadata": {"generateName": "jax-"}, "spec": {"jaxReplicaSpecs": {"Worker": {"replicas": 4}}}}
    made = kubernetes.call("POST", f"{kubernetes.server}/apis/kubeflow.org/v1/namespaces/eyes/jaxjobs", jax)["metadata"]
    worker = pod("eyes", "worker")
    worker["metadata"]["ownerReferences"] = [owner | {"name": made["name"], "uid": made["uid"], "controller": True}]
    assert all(
        server.http("POST", f"/v1/nodes/{node}/drain", {"reason": "Nothing need run"})[0] == 200 for node in NODES
    )
    group = {"kueue.x-k8s.io/pod-group-name": "pair"}, {"kueue.x-k8s.io/pod-group-total-count": "2"}
    objects = [
        job("eyes", "train", 3, annotations={"fairgpu/min-runtime": "5m"}, terminationGracePeriodSeconds=45),
        job("words", "doomed", 1, "chat"),
        pod("words", "dotted", "language.base"),
        pod("words", "unsure"),
        pod("words", "vague", "language"),
        pod("eyes", "thief", "language.base"),
        pod("eyes", "typo", annotations={"fairgpu/saves": "often"}),
        pod("eyes", "half", None, *group),
        pod("words", "other-half", "base", *group),
        pod("default", "stranger", "vision"),
        pod("eyes", "head", labels={"ray.io/cluster": "unsized"}),
        worker,
    ]
    kubernetes.kubectl("create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def jobs():
        return {(each["user"], each["name"]): each for each in server.client().jobs()}

    def named(name):
        return next((each for (_, its), each in jobs().items() if its == name), {})

    def told(namespace, name):
        events = kubernetes.call("GET", f"namespaces/{namespace}/events?fieldSelector=source=fairgpu")["items"]
        return [each["message"] for each in events if each["involvedObject"]["name"] == name]

    for namespace, name, words in [
        ("words", "unsure", "say who pays with the pod label fairgpu/budget=NAME"),
        ("words", "vague", "budget 'language' is divided"),
        ("eyes", "thief", "may not charge budget 'language.base'"),
        ("eyes", "typo", "fairgpu/saves is wrong"),
        ("eyes", "half", "it has 1 of 2 pods"),
        ("words", "other-half", "it has 1 of 2 pods"),
        ("eyes", made["name"], "it has 1 of 4 pods"),
        ("eyes", "head", "give its pods the annotation fairgpu/group-size"),
        ("default", "stranger", "does not govern namespace default"),
    ]:
        eventually(lambda told_to=(namespace, name), words=words: words in " ".join(told(*told_to)))
    eventually(lambda: named("train").get("gpus") == 6 and named("train")["reason"] in " ".join(told("eyes", "train")))
    train, before = named("train"), jobs()
    assert (train["user"], train["budget"], train["min_runtime"], train["grace"]) == ("k8s:eyes", "vision", 300, 45)
    budgets = [named(name)["budget"] for name in ("doomed", "dotted", "thief")]
    assert (budgets, len(before)) == (["language/chat", "language/base", "unassigned"], 11)
    assert len(told("eyes", "thief")) == 1
    (condition,) = eventually(
        lambda: kubernetes.call("GET", "namespaces/words/pods/dotted")["status"].get("conditions")
    )
    assert (condition["type"], condition["status"], condition["reason"]) == ("PodScheduled", "False", "Waiting")

    for command, remedy in ("cancel", "delete job train"), ("logs", "logs -l batch.kubernetes.io/job-name=train"):
        path = f"/v1/jobs/{train['id']}/{command}"
        status, reply = server.http("POST", path) if command == "cancel" else server.http("GET", f"{path}?attempt=1")
        assert (status, f"kubectl -n eyes {remedy}" in str(reply)) == (409, True)
    for command, *rest in ("exec", "ls"), ("forward", "8888"), ("resubmit",):
        assert "was made in Kubernetes" in server.cli(command, str(train["id"]), *rest).stderr
    assert b"kubectl -n eyes logs" in server.http("GET", f"/jobs/{train['id']}")[1]
    own = server.client().submit(["true"], budget="vision")
    assert server.client().cancel(own["id"])["state"] == "cancelled"

    assert server.cli("budget", "move", "language", "text", "--reason", "Renamed").returncode == 0
    server.kill()
    kubernetes.kubectl("-n", "words", "delete", "job/doomed", "--wait=false")
    kubernetes.call("PATCH", "namespaces/eyes/pods/thief", {"metadata": {"labels": {"fairgpu/budget": "vision"}}})
    kubernetes.kubectl("-n", "eyes", "patch", "job/train", "-p", '{"spec": {"suspend": true}}')
    server.start()
    eventually(lambda: named("doomed")["state"] == "cancelled" and named("thief")["budget"] == "vision")
    eventually(lambda: "suspended" in named("train")["reason"])
    assert (named("dotted")["budget"], named("dotted")["reason"]) == ("text/base", named("thief")["reason"])
    assert {key: each["id"] for key, each in before.items()}.items() <= {k: v["id"] for k, v in jobs().items()}.items()
    assert not any(each["spec"].get("nodeName") for each in kubernetes.pods())
