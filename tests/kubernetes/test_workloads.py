"""Other tools' pods through whole servers, on real kubelets, with only the rights of the manifests in deploy/."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

import pytest

from fairgpu.executors.kubernetes.access import find_cluster
from fairgpu.executors.kubernetes.api import Api
from fairgpu.executors.kubernetes.workloads.model import Workload
from fairgpu.executors.kubernetes.workloads.stop import Stop
from tests.support.cluster import IMAGE, Kubernetes
from tests.support.waiting import eventually

BUDGETS = {"vision": {"share": 1}, "language": {"share": 1000}}
GOVERN = {"research": ["vision"], "speech": ["language"]}
UNTIL = "until [ -e /shared/{} ]; do sleep 0.1; done"
RECORD = "echo $JOB_COMPLETION_INDEX >>/shared/{}.starts"


@dataclass
class Lab:
    kubernetes: Kubernetes
    shared: Path  # Every pod has this folder at /shared.

    def template(self, script, gpus=1, labels=(), annotations=(), **spec):
        container = {
            "name": "main",
            "image": IMAGE,
            "command": ["sh", "-c", script],
            "resources": {"limits": {"nvidia.com/gpu": gpus}},
            "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
        }
        volumes = [{"name": "shared", "hostPath": {"path": str(self.shared)}}]
        usual = {"schedulerName": "fairgpu", "restartPolicy": "Never", "containers": [container], "volumes": volumes}
        return {"metadata": {"labels": dict(labels), "annotations": dict(annotations)}, "spec": usual | spec}

    def pod(self, name, template, namespace="research"):
        template["metadata"]["name"] = name
        self.kubernetes.call("POST", f"namespaces/{namespace}/pods", template)

    def job(self, name, template, pods=2, **spec):
        usual = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "backoffLimit": 0}
        self.call("POST", "batch/v1/namespaces/research/jobs", name, spec=usual | spec | {"template": template})

    def call(self, method, path, name=None, **body):
        body = {"metadata": {"name": name}, **body} if name else body or None
        return self.kubernetes.call(method, f"{self.kubernetes.server}/apis/{path}", body)

    def status(self, job):
        return self.call("GET", f"batch/v1/namespaces/research/jobs/{job}")["status"]

    def pods(self, prefix):
        pods = self.kubernetes.call("GET", "namespaces/research/pods")["items"]
        return [pod for pod in pods if pod["metadata"]["name"].startswith(prefix)]

    def nodes(self, prefix):
        return [pod["spec"].get("nodeName") for pod in self.pods(prefix)]

    def events(self, prefix):
        events = self.kubernetes.call("GET", "namespaces/research/events")["items"]
        return " ".join(each["message"] for each in events if each["involvedObject"]["name"].startswith(prefix))

    def starts(self, name):
        path = self.shared / f"{name}.starts"
        return sorted(path.read_text().split()) if path.exists() else []

    def let(self, name):
        (self.shared / name).touch()


@pytest.fixture
def lab(kubernetes, tmp_path):
    for namespace in GOVERN:
        kubernetes.govern(namespace)
    (shared := tmp_path / "shared").mkdir()
    yield Lab(kubernetes, shared)
    kubernetes.kubectl("-n", "research", "delete", "jobs,poddisruptionbudgets", "--all", "--wait=false")


@pytest.fixture
def serve(join):
    return lambda until="ready", **settings: join(until, budgets=BUDGETS, govern=GOVERN, **settings)


def job_of(server, name, *states):
    """The workload's one job, once it is in one of these states."""

    def find():
        jobs = [job for job in server.client().jobs(live=False) if job["name"] == name]
        assert len(jobs) <= 1
        return jobs and jobs[0]["state"] in states and server.client().job(jobs[0]["id"])

    return eventually(find, timeout=60, longest_pause=0.25)


def outcomes(job):
    return [attempt["outcome"] for attempt in job["attempts"]]


def first_attempt(server, name):
    return eventually(lambda: (job := job_of(server, name, "queued"))["attempts"] and job["attempts"][0])


def test_an_indexed_job_starts_as_a_gang_is_preempted_beyond_its_retries_and_completes(serve, lab):
    server = serve()
    # At the signal, index 0 exits as if it had finished, and index 1 as if it had failed for good.
    save = f"trap 'sleep 1; {UNTIL.format('seen')}; {RECORD.format('saves')}; exit $((JOB_COMPLETION_INDEX * 42))' TERM"
    contract = {"fairgpu/min-runtime": "1s", "fairgpu/saves": "notice"}
    rules = [
        {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}},
        {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]},
    ]
    script = f"{save}; {RECORD.format('train')}; {UNTIL.format('finish')}"
    train = lab.template(script, 8, {"app": "train"}, contract, terminationGracePeriodSeconds=45)
    lab.job("train", train, podFailurePolicy={"rules": rules})
    never = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "train"}}}
    lab.call("POST", "policy/v1/namespaces/research/poddisruptionbudgets", "train", spec=never)
    lab.pod("thief", lab.template("echo 0 >/shared/thief.starts", 1, {"fairgpu/budget": "language"}))

    for turn in (1, 2):
        eventually(lambda turn=turn: lab.starts("train") == ["0"] * turn + ["1"] * turn, timeout=60)
        (lab.shared / "seen").unlink(missing_ok=True)
        running = [pod for pod in lab.pods("train") if "deletionTimestamp" not in pod["metadata"]]
        assert {pod["spec"]["nodeName"] for pod in running} == {"node-1", "node-2"}
        assert {pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] for pod in running} == {"true"}
        lab.pod(f"urgent-{turn}", lab.template("true", 8, annotations={"fairgpu/min-runtime": "1h"}), "speech")
        victim = eventually(lambda: next((p for p in lab.pods("train") if "deletionTimestamp" in p["metadata"]), None))
        assert victim["metadata"]["deletionGracePeriodSeconds"] == 45
        assert "PreemptionByScheduler" in [condition.get("reason") for condition in victim["status"]["conditions"]]
        lab.let("seen")
        assert job_of(server, f"urgent-{turn}", "succeeded")["budget"] == "language"
    lab.let("finish")

    job = job_of(server, "train", "succeeded", "failed")
    assert (job["state"], job["budget"]) == ("succeeded", "vision")
    assert outcomes(job) == ["preempted", "preempted", "completed"]
    assert (lab.starts("train"), lab.starts("saves")) == (list("000111"), list("0011"))
    assert (lab.status("train")["succeeded"], lab.status("train").get("failed", 0)) == (2, 0)
    assert "preempted for job" in lab.events("train")
    assert "Its grace is 45 s" in lab.events("train")
    of_the_job = "namespaces/research/events?fieldSelector=involvedObject.kind=Job,involvedObject.name=train"
    assert [each["reason"] for each in lab.kubernetes.call("GET", of_the_job)["items"]].count("Preempted") == 2

    assert (lab.nodes("thief"), lab.starts("thief")) == ([None], [])
    assert "language" in lab.events("thief")
    assert "language" in job_of(server, "thief", "queued")["reason"]


def test_a_gang_starts_whole_or_not_at_all_and_later_pods_take_over_its_room(serve, lab):
    server = serve()
    # Index 0 runs on, while index 1 and then index 2 use the other GPU and finish.
    script = f"{RECORD.format('sweep')}; [ $JOB_COMPLETION_INDEX != 0 ] || {UNTIL.format('finish')}"
    lab.job("sweep", lab.template(script, annotations={"fairgpu/min-runtime": "1h"}), completions=3)
    # One index never gets past its init container, which uses the Job's one retry. The other costs none.
    fail = {"name": "init", "image": IMAGE, "command": ["sh", "-c", "[ $JOB_COMPLETION_INDEX = 0 ]"]}
    broken = lab.template("sleep 600", initContainers=[fail], terminationGracePeriodSeconds=1)
    lab.job("broken", broken, backoffLimit=1)
    # The Job controller may see a rejection before fairgpu does, so this Job has retries.
    unsafe = {"sysctls": [{"name": "net.core.somaxconn", "value": "1"}]}
    lab.job("rejected", lab.template("true", securityContext=unsafe), backoffLimit=6)
    assert outcomes(eventually(lambda: (job := job_of(server, "broken", "queued"))["attempts"] and job)) == ["failed"]
    assert eventually(lambda: lab.status("broken").get("failed")) == 1
    assert not [pod for pod in lab.pods("broken") if pod["status"]["phase"] == "Running"]
    lab.call("DELETE", "batch/v1/namespaces/research/jobs/broken?propagationPolicy=Background")
    assert "Sysctl" in first_attempt(server, "rejected")["message"]
    lab.call("DELETE", "batch/v1/namespaces/research/jobs/rejected?propagationPolicy=Background")
    for name in ("broken", "rejected"):
        job_of(server, name, "cancelled")

    # These are marked as KubeRay marks them. The workers wait in an init container for the head.
    mounts = [{"name": "shared", "mountPath": "/shared"}]
    wait = {"name": "wait", "image": IMAGE, "command": ["sh", "-c", UNTIL.format("head")], "volumeMounts": mounts}
    for name, kind, gpus in ("ray-a", "worker", 8), ("ray-b", "worker", 8), ("ray-head", "head", 0):
        labels = {"ray.io/cluster": "ray", "ray.io/node-type": kind, "ray.io/group": kind}
        lab.pod(name, lab.template(f"touch /shared/{kind}", gpus, labels, initContainers=[wait] if gpus else []))

    sweep = eventually(lambda: len((job := job_of(server, "sweep", "running"))["attempts"]) == 2 and job, timeout=60)
    assert lab.starts("sweep") == ["0", "1", "2"]
    assert [sum(len(slot["gpus"]) for slot in attempt["slots"]) for attempt in sweep["attempts"]] == [2, 1]
    assert job_of(server, "ray", "queued")["attempts"] == []
    assert lab.nodes("ray") == [None] * 3

    lab.let("finish")
    assert outcomes(job_of(server, "sweep", "succeeded")) == ["completed"] * 2
    assert outcomes(job_of(server, "ray", "succeeded")) == ["completed"]
    assert [pod["status"]["phase"] for pod in lab.pods("ray")] == ["Succeeded"] * 3


def test_a_start_that_fails_costs_no_retry_and_ends_only_once_its_gpus_are_free(serve, lab, kubernetes):
    kubernetes.add_node("mute", labels={"kubelet": "none"})
    server = serve(start_timeout="2s", node_timeout="1s")
    lab.job("mute", lab.template("true", nodeSelector={"kubelet": "none"}))
    real = {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
        {"matchExpressions": [{"key": "kubelet", "operator": "DoesNotExist"}]}
    ]}}}}  # fmt: skip
    missing = lab.template("true", **real)
    missing["spec"]["containers"][0] |= {"image": "localhost/missing:1", "imagePullPolicy": "Never"}
    lab.job("missing", missing)

    assert "did not start within 2s" in first_attempt(server, "missing")["message"]
    eventually(lambda: sum("deletionTimestamp" in pod["metadata"] for pod in lab.pods("mute")) == 2)
    assert outcomes(job_of(server, "mute", "starting")) == ["running"]
    kubernetes.set_ready("mute", False)
    assert first_attempt(server, "mute")["outcome"] == "lost"
    for name in ("missing", "mute"):
        assert not {"failed", "conditions"} & lab.status(name).keys()


def test_a_running_ray_job_is_suspended_only_until_its_operator_notices_even_across_servers(lab, kubernetes):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    spec = {"group": "ray.io", "scope": "Namespaced", "names": {"plural": "rayjobs", "kind": "RayJob"}}
    definitions, jobs = "apiextensions.k8s.io/v1/customresourcedefinitions", "ray.io/v1/namespaces/research/rayjobs"
    lab.call("POST", definitions, "rayjobs.ray.io", spec=spec | {"versions": versions})
    endpoint = find_cluster(kubernetes.kubeconfig)

    def advance(name):
        """One step of a stop, by a server that remembers nothing."""

        async def step():
            api, workload = Api(endpoint, ""), Workload("research", "rayjob", name, "", requeue=True)
            try:
                return await Stop(api, None, None, "preempted", 30).advance([], workload)
            finally:
                await api.close()

        is_done, job = asyncio.run(step()), lab.call("GET", f"{jobs}/{name}")
        return is_done, job["spec"]["suspend"], list(job["metadata"].get("annotations", ()))

    try:
        eventually(lambda: kubernetes.http.get(f"{kubernetes.server}/apis/{jobs}").is_success)
        for name, suspend in ("ours", False), ("theirs", True):
            state = {"spec": {"suspend": suspend}, "status": {"jobDeploymentStatus": "Running"}}
            lab.call("POST", jobs, name, apiVersion="ray.io/v1", kind="RayJob", **state)
        assert advance("ours") == advance("ours") == (False, True, ["fairgpu/stopped"])
        assert advance("theirs") == (True, True, [])
        for name in ("ours", "theirs"):
            lab.call("PATCH", f"{jobs}/{name}", status={"jobDeploymentStatus": "Suspending"})
        assert advance("ours") == advance("ours") == (True, False, [])
        assert advance("theirs") == (True, True, [])
    finally:
        kubernetes.kubectl("delete", "crd", "rayjobs.ray.io")


@pytest.fixture
def refusal(lab):
    """Makes the API server refuse to bind index 1 of the Job `half`, until the returned function is called."""
    group = "admissionregistration.k8s.io/v1/validatingadmissionpolic"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    check = {"expression": "request.dryRun || !request.name.startsWith('half-1')"}
    lab.call(
        "POST", f"{group}ies", "half", spec={"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    )
    lab.call("POST", f"{group}ybindings", "half", spec={"policyName": "half", "validationActions": ["Deny"]})
    probe = {"metadata": {"name": "half-1"}, "target": {"name": "node-1"}}
    eventually(lambda: "denied" in lab.kubernetes.http.post("namespaces/research/pods/half-1/binding", json=probe).text)

    def lift():
        for kind in ("ybindings", "ies"):
            lab.kubernetes.http.delete(f"{lab.kubernetes.server}/apis/{group}{kind}/half")

    yield lift
    lift()


def test_a_standby_finishes_a_half_bound_gang_under_load_and_starts_nothing_twice(serve, lab, refusal):
    leader, standby = serve("ready"), serve("standby")
    names = ["long", "half", *(f"short{number}" for number in range(5))]
    lab.job("long", lab.template(f"{RECORD.format('long')}; {UNTIL.format('finish')}"))
    job_of(leader, "long", "running")
    lab.job("half", lab.template(RECORD.format("half")))
    eventually(lambda: lab.nodes("half") and lab.nodes("half")[0])
    for name in names[2:-1]:  # Three of these fit at once.
        lab.job(name, lab.template(RECORD.format(name), 2))
    eventually(lambda: any(lab.nodes("short")))
    leader.kill()
    assert lab.nodes("half")[1] is None
    refusal()
    lab.job(names[-1], lab.template(RECORD.format(names[-1]), 2))
    eventually(lambda: "event=ready" in standby.log, timeout=60)

    for name in reversed(names):
        if name == "long":
            lab.let("finish")
        assert outcomes(job_of(standby, name, "succeeded", "failed")) == ["completed"], name
        assert (lab.starts(name), len(lab.pods(name))) == (["0", "1"], 2), name
