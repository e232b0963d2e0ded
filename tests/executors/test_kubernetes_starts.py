"""Pods on clusters with broken runtimes, quotas, sidecars and privileged templates."""

import subprocess
from importlib.resources import files
from types import SimpleNamespace

import pytest

from fairgpu.executors.base import Declined, NodeSick, Prepared
from fairgpu.executors.kubernetes import Settings, attempt, blame, outcome
from fairgpu.executors.kubernetes.manifest import DO_NOT_EVICT, pod_manifest
from fairgpu.executors.kubernetes.pods import read_pod
from tests.support.cluster import IMAGE, NAMESPACE
from tests.support.launches import make_launch
from tests.support.waiting import eventually

HOOK = "OCI runtime create failed: error running hook #0: exit status 1, stderr: nvidia-container-cli: "
NO_DRIVER = f"{HOOK}initialization error: nvml error: driver not loaded: unknown"
LAUNCH = make_launch()
RUNTIME_CLASS = "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: runc}"


def pod_with(status=None, **states):
    pod = pod_manifest(LAUNCH, 0, "lab", Settings(image="train"))
    pod["metadata"] |= {"namespace": "default", "uid": "u", "resourceVersion": "1"}
    pod["spec"]["nodeName"] = "a"
    containers = [{"name": name, "state": state} for name, state in states.items()]
    return read_pod(pod | {"status": {"containerStatuses": containers, **(status or {})}}, "lab", "default")


def waiting(reason, message=None):
    return {"waiting": {"reason": reason} | ({"message": message} if message else {})}


@pytest.mark.parametrize(
    ("message", "culprit"),
    [
        (NO_DRIVER, "node"),
        (f"{HOOK}device error: GPU-5f1c: unknown device", "node"),
        ("CDI device injection failed: unresolvable CDI devices k8s.device-plugin.nvidia.com/gpu=GPU-5f1c", "node"),
        ("fork/exec /usr/bin/nvidia-container-runtime: no such file or directory", "node"),
        (f"{HOOK}requirement error: unsatisfied condition: cuda>=13.0, please update your driver", "job"),
        (f"{HOOK}mount error: file creation failed: /rootfs/usr/lib/libnvidia-ml.so.1: file exists", "job"),
        ('unable to start container process: exec: "/bin/sh": stat /bin/sh: no such file or directory', "job"),
        ('chdir to cwd ("/nvml error") set in config.json failed', "job"),
        ("container init was OOM-killed (memory limit too low?)", "job"),
        ("unresolvable CDI devices nvidia.com/gpu=all", None),
        ("no space left on device", None),
    ],
)
def test_who_is_blamed_for_a_container_that_cannot_start(message, culprit):
    failed = pod_with(
        {"phase": "Failed"}, job={"terminated": {"exitCode": 128, "reason": "StartError", "message": message}}
    )
    assert outcome.outcome_of_rank(failed, LAUNCH).exit_code == (125 if culprit == "job" else None)
    retried = pod_with(proxy=waiting("ContainerCreating"), job=waiting("CreateContainerError", message))
    verdict = outcome.cannot_start(retried)
    assert (verdict and [verdict.exit_code]) == {"job": [125], "node": [None], None: None}[culprit]
    for pod in (failed, retried):
        why = outcome.against_node(pod, given_up=True)
        assert why == (None if culprit == "job" else message)
        assert bool(why and blame.Suspects().failed("a", "kind", why)) == (culprit == "node")


def test_rejections_and_missing_sandboxes_count_against_a_node_but_pulls_and_lack_of_room_do_not():
    lost = "Allocate failed due to device plugin GetPreferredAllocation rpc failed with err: nvml: GPU is lost"
    rejected = pod_with({"reason": "UnexpectedAdmissionError", "message": lost})
    assert blame.is_the_nodes(outcome.against_node(rejected, False))
    creating = pod_with(job=waiting("ContainerCreating"))
    assert "sandbox" in outcome.against_node(creating, True) and not outcome.against_node(creating, False)
    assert not outcome.against_node(pod_with({"reason": "OutOfnvidia.com/gpu"}), True)
    assert not outcome.against_node(pod_with(job=waiting("ErrImagePull", "i/o timeout")), True)


def test_one_users_images_cannot_talk_the_whole_cluster_out_of_service():
    suspects, words = blame.Suspects(), "nvml error"
    verdicts = [suspects.failed(node, f"image {node}", words, image_of="ada") for node in "abc"]
    assert [bool(sick) for sick in verdicts] == [True, False, False]
    suspects.started("d", "honest")
    assert suspects.failed("b", "honest", words, image_of="ada").certain
    assert suspects.failed("c", "the administrator's", words).certain


def test_an_unclear_failure_blames_a_node_only_if_such_pods_start_elsewhere(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(blame, "time", SimpleNamespace(monotonic=lambda: clock.now))
    suspects = blame.Suspects()

    def fail(node, kind):
        clock.now += blame.LONGEST_REST
        return suspects.failed(node, kind, "odd"), bool(suspects.why_resting(node))

    assert [fail("a", "alone") for _ in range(5)] == [(None, True)] * 3 + [(None, False)] * 2
    assert [fail(node, "bad") for node in "abcabc"] == [(None, True)] + [(None, False)] * 5
    suspects.started("b", "good")
    assert fail("a", "good") == (None, True)
    assert suspects.failed("a", "good", "odd") is None  # A sweep's pods fail together, which is one failure.
    assert fail("a", "good") == (NodeSick("a", "it cannot start containers: odd", certain=False), True)
    suspects.started("a", "good")
    assert not suspects.why_resting("a")


@pytest.mark.parametrize(
    ("message", "fails"),
    [
        ('failed to resolve reference "r.example/a:1": r.example/a:1: not found', True),
        ("pull access denied, repository does not exist or may require authorization", True),
        ("dial tcp: lookup r.exmaple on 10.0.0.2:53: no such host", True),
        ("failed to copy: httpReadSeeker: failed open: unexpected status code 401 Unauthorized", False),
        ("failed to copy: read tcp 10.0.0.9:40404->10.0.0.3:443: read: connection reset by peer", False),
        ("failed to resolve reference: 429 Too Many Requests", False),
        ('Back-off pulling image "r.example/a:1"', False),
    ],
)
def test_only_a_registry_that_lacks_the_jobs_own_image_fails_it(message, fails):
    assert bool(outcome.cannot_start(pod_with(job=waiting("ErrImagePull", message)))) == fails
    assert not outcome.cannot_start(pod_with(proxy=waiting("ErrImagePull", message), job=waiting("ContainerCreating")))


@pytest.mark.parametrize(
    ("visible", "variable", "mounts", "smi", "own"),
    [
        (12, "GPU-k,GPU-b", "", True, "10,1"),
        (12, "GPU-k,GPU-b", "", False, "GPU-k,GPU-b"),
        (12, "5,3", "", True, "5,3"),
        (12, "/var/run/nvidia-container-devices", "GPU-c GPU-d", True, "2,3"),
        (12, "void", "", True, None),
        (12, "all", "", True, None),
        (2, "void", "", True, "0,1"),
        (2, "5,3", "", True, "0,1"),
    ],
)
def test_a_privileged_pod_finds_its_own_gpus_or_none(tmp_path, visible, variable, mounts, smi, own):
    names = [f"dev/nvidia{index}" for index in (*range(visible), "ctl", "-uvm")]
    for name in [*names, *(f"var/run/nvidia-container-devices/{id}" for id in mounts.split())]:
        (tmp_path / name).mkdir(parents=True)
    table = "\n".join(f"GPU-{letter}, {index}" for index, letter in enumerate("abcdefghijkl"))
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{table}'" if smi else "#!/bin/sh\nexit 9")
    (tmp_path / "nvidia-smi").chmod(0o755)
    script = files("fairgpu.executors.kubernetes").joinpath("devices.sh").read_text()
    env = {"PATH": str(tmp_path), "NVIDIA_VISIBLE_DEVICES": variable, "CUDA_VISIBLE_DEVICES": "0,1"}
    done = subprocess.run(["/bin/sh", "-c", f"{script}own_gpus 2 {tmp_path}"], env=env, capture_output=True, text=True)
    assert (done.stdout.strip() if done.returncode == 0 else None) == own


def test_only_a_privileged_pod_looks_for_its_gpus_and_every_pod_is_marked_against_autoscalers():
    for privileged in (True, False):
        template = {"spec": {"containers": [{"securityContext": {"privileged": privileged}}]}}
        pod = pod_manifest(LAUNCH, 0, "lab", Settings(pod_template=template))
        assert ({"name": "FAIRGPU_ENTRY_GPUS", "value": "1"} in pod["spec"]["containers"][0]["env"]) == privileged
        assert pod["metadata"]["annotations"].items() > DO_NOT_EVICT.items()


def test_sidecars_end_with_their_job_and_the_node_shows_which_runtime_to_use(make_pods, kubernetes, monkeypatch):
    def injected(*arguments):
        pod = pod_manifest(*arguments)
        sidecar = {"name": "a-proxy", "image": IMAGE, "command": ["sleep", "600"]}  # As process 1 it ignores TERM.
        pod["spec"]["containers"].insert(0, sidecar)
        return pod

    kubernetes.kubectl("apply", "-f", "-", stdin=RUNTIME_CLASS)
    plugin = {"nodeName": "node-2", "runtimeClassName": "nvidia", "containers": [{"name": "a", "image": IMAGE}]}
    path = "namespaces/default/pods"
    kubernetes.call("POST", path, {"metadata": {"name": "plugin"}, "spec": plugin})
    eventually(lambda: kubernetes.call("GET", f"{path}/plugin")["status"]["phase"] == "Running")
    monkeypatch.setattr(attempt, "pod_manifest", injected)
    # The test cluster allows no privileged pod, so the template stands in for that and for the device plugin.
    given = {"FAIRGPU_ENTRY_GPUS": "1", "NVIDIA_VISIBLE_DEVICES": "6"}
    env = [{"name": name, "value": value} for name, value in given.items()]
    pods = make_pods(pod_template={"spec": {"containers": [{"env": env}]}})
    failing = pods.start("echo on $CUDA_VISIBLE_DEVICES; exit 3")
    gang = pods.start("sleep $((NODE_RANK * 3)); echo whole", slots={"node-1": (0,), "node-2": (0,)})
    stopped = pods.stopped(pods.ready("trap 'echo saved; exit 0' TERM; echo ready; sleep 600 & wait"))
    assert (stopped.exit_code, stopped.noticed) == (0, True)
    assert (pods.ended(failing).exit_code, pods.log(failing)) == (3, "on 6\n")
    assert (pods.ended(gang).exit_code, pods.log(gang, 1)) == (0, "whole\n")
    ours = kubernetes.call("GET", f"namespaces/{NAMESPACE}/pods")["items"]
    assert {pod["status"]["phase"] for pod in ours} <= {"Succeeded", "Failed"}
    runtimes = {(pod["spec"]["nodeName"], pod["spec"].get("runtimeClassName")) for pod in ours}
    assert runtimes == {("node-1", None), ("node-2", "nvidia")}
    pods.reopen()
    pods.repeat(failing)
    assert (pods.ended(failing).exit_code, pods.log(failing)) == (3, "on 6\n")
    kubernetes.kubectl("delete", "runtimeclass", "nvidia")


def test_pods_get_what_quotas_limit_ranges_and_huge_pages_demand(make_pods, kubernetes, monkeypatch):
    def resources(pods, **asked):
        pods.commits = False
        launch = pods.start(slots={"big": (0,)}, **asked)
        (uid,) = eventually(lambda: pods.reports(Prepared, launch))[0].handles
        (found,) = (
            pod["spec"]["containers"][0]["resources"] for pod in kubernetes.pods() if pod["metadata"]["uid"] == uid
        )
        return [found[part].get(name) for name in ("cpu", "memory") for part in ("requests", "limits")]

    monkeypatch.setattr(attempt, "DECLINE_AFTER", 0)
    kubernetes.add_node("big", labels={"size": "big"})
    huge = {"spec": {"containers": [{"resources": {"limits": {"hugepages-2Mi": "64Mi"}}}]}}
    assert resources(make_pods(pod_template=huge)) == ["0", None, None, None]
    hard = {"limits.cpu": "12", "requests.cpu": "12", "limits.memory": "1Ti", "requests.memory": "1Ti"}
    with kubernetes.enforcing("resourcequotas", {"hard": hard}):
        pods = make_pods(node_selector={"size": "big"})
        assert resources(pods) == ["0", "8", "0", str(64 << 30)]
        assert resources(pods) == ["0", "1500m", "0", str(64 << 30)]
        assert resources(pods, cpus=2, memory=1 << 30) == ["2", "2", str(1 << 30), str(1 << 30)]
        waits = pods.start(cpus=2)
        assert "exceeded quota" in eventually(lambda: pods.reports(Declined, waits))[0].message
    limits = [
        {"type": "Container", "default": {"cpu": "1"}},
        {"type": "Pod", "max": {"memory": "2Gi"}, "min": {"memory": "1Mi"}},
    ]
    with kubernetes.enforcing("limitranges", {"limits": limits}):
        assert resources(pods, cpus=4) == ["4", "4", str(1 << 20), str(2 << 30)]


@pytest.mark.parametrize(
    ("message", "fails"),
    [
        ('secret "wandb" not found', True),
        ('failed to create subPath directory for volumeMount "checkpoints" of container "job"', False),
    ],
)
def test_a_pod_that_lost_the_race_to_make_a_shared_folder_is_waited_for(message, fails):
    pod = pod_with(job=waiting("CreateContainerConfigError", message))
    assert outcome.is_stuck(pod) and bool(outcome.cannot_start(pod)) == fails
