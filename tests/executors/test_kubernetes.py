"""What only the Kubernetes executor does, against real kubelets.

A pod takes seconds to come and go, so each test runs several jobs side by side.
"""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from fairgpu.config import parse_config
from fairgpu.errors import BadInput, FairgpuError, Unavailable
from fairgpu.executors.base import (
    Ended,
    NodeGone,
    NodeSeen,
    NodeSick,
    Paused,
    Prepared,
    Running,
    Saved,
    SavesAtNotice,
    Stalled,
)
from fairgpu.executors.kubernetes import Settings, attempt, cluster, connect, stop
from fairgpu.executors.kubernetes.api import Api, ApiError
from fairgpu.executors.kubernetes.nodes import Nodes
from fairgpu.spec import JobSpec, Resources
from tests.support.cluster import IMAGE, NAMESPACE
from tests.support.ports import reserved_port
from tests.support.waiting import eventually

IDLE = "echo ready; while :; do sleep 0.2; done"
TRAP = """trap 'echo "saved: $(cat "$FAIRGPU_NOTICE_FILE")"; exit 0' TERM"""
SAVES = f"{TRAP}; {IDLE}"
BOTH = {"node-1": (0,), "node-2": (0,)}
PODS = f"namespaces/{NAMESPACE}/pods"


def on(node, gpus=0):
    return {node: tuple(range(gpus))}


def pod_of(kubernetes, launch, rank=0):
    selector = f"fairgpu/job={launch.id.job},fairgpu/rank={rank}"
    found = kubernetes.call("GET", f"{PODS}?labelSelector={selector}")["items"]
    return found[0] if found else None


def path_of(kubernetes, launch, rank=0):
    return f"{PODS}/{eventually(lambda: pod_of(kubernetes, launch, rank))['metadata']['name']}"


def node(harness, name):
    return [seen for seen in harness.seen if isinstance(seen, NodeSeen | NodeGone) and seen.name == name][-1]


def paused(harness):
    return [None, *(seen.reason for seen in harness.seen if isinstance(seen, Paused))][-1]


def foreign_pod(kubernetes, name, on_node, **limits):
    container = {"name": "main", "image": IMAGE, "resources": {"limits": limits}}
    pod = {"metadata": {"name": name}, "spec": {"nodeName": on_node, "containers": [container]}}
    kubernetes.call("POST", "namespaces/default/pods", pod)


def test_gangs_talk_stop_together_and_name_the_rank_that_failed(pods, kubernetes):
    serve = "echo hello from 0 | nc -l -p $PET_MASTER_PORT"
    ask = "until nc $PET_MASTER_ADDR $PET_MASTER_PORT </dev/null | grep hello; do sleep 0.1; done"
    talking = pods.start(f"if [ $PET_NODE_RANK = 0 ]; then {serve}; else {ask}; fi; {SAVES}", slots=BOTH)
    fail = "until [ -e $FAIRGPU_CHECKPOINT_DIR/up ]; do sleep 0.1; done; exit 7"
    script = f"[ $NODE_RANK = 0 ] || {{ {fail}; }}; {TRAP}; : >$FAIRGPU_CHECKPOINT_DIR/up; {IDLE}"
    failing = pods.start(script, slots=BOTH)
    pods.printed(talking, "hello from 0\nready", rank=1)
    pods.printed(talking, "ready")
    end = pods.stopped(talking, "preempted by job 12")
    assert (end.exit_code, end.noticed) == (0, True)
    assert all(pods.log(talking, rank).endswith("saved: preempted by job 12\n") for rank in (0, 1))

    end = pods.ended(failing)
    assert (end.exit_code, end.noticed, end.message) == (7, False, "Rank 1: It exited with status 7.")
    assert "saved: rank 1 failed" in pods.log(failing)
    pods.reopen()
    pods.repeat(failing)
    assert replace(pods.ended(failing), age=0) == replace(end, age=0)

    for launch in (talking, failing):
        pods.executor.forget(launch.id)
    eventually(lambda: not kubernetes.pods())
    assert "hello from 0" in pods.log(talking, rank=1)


def test_the_least_configuration_runs_a_job_that_gains_nothing_by_its_options(make_pods, kubernetes):
    settings = parse_config(f'kubernetes: {{namespace: default, image: "{IMAGE}", secrets: [hub]}}', "f").kubernetes
    pods = make_pods(namespace=settings.namespace, image=settings.image, secrets=settings.secrets)
    kubernetes.http.post("namespaces/default/secrets", json={"metadata": {"name": "hub"}, "stringData": {"KEY": "s3"}})
    asked = {"A": "$(KEY) $$", "NVIDIA_VISIBLE_DEVICES": "all", "CUDA_VISIBLE_DEVICES": "7", "pid": "mine"}
    script = """touch $FAIRGPU_CHECKPOINT_DIR/x && ! ls /var/run/secrets 2>/dev/null
        echo "$KEY|$A|$NVIDIA_VISIBLE_DEVICES|$CUDA_VISIBLE_DEVICES|$pid|$INHERITED|$0"
        grep NoNewPrivs /proc/self/status; df -k /dev/shm | awk 'NR > 1 {print $2}'"""
    options = {"env": asked, "inherited_env": {"INHERITED": "x"}, "command": ("sh", "-c", script, "$(A)")}
    plain = pods.start(slots=on("node-1"), memory=1 << 30, **options)
    trusted = pods.start(gpus=(3, 5), secrets=("hub",), cpus=0.25, memory=1 << 30, **options)
    withdrawn = pods.start(secrets=("other",))
    assert pods.ended(plain).exit_code == pods.ended(trusted).exit_code == 0
    assert pods.log(plain) == "|$(KEY) $$|void||mine||$(A)\nNoNewPrivs:\t1\n1048576\n"
    assert pods.log(trusted).startswith("s3|$(KEY) $$||0,1|mine||$(A)\n")
    requests = [pod["spec"]["containers"][0]["resources"]["requests"] for pod in kubernetes.pods()]
    assert requests == [{"memory": "1073741824"}, {"cpu": "250m", "memory": "1073741824", "nvidia.com/gpu": "2"}]
    assert pods.ended(withdrawn).exit_code == 125
    with pytest.raises(BadInput, match=r"0.5 of a GPU on Kubernetes.*--gpus 1"):
        pods.executor.check(JobSpec.of(each=Resources.of(50)))
    with pytest.raises(BadInput, match="is not an image"):
        pods.executor.check(JobSpec.of(image="two words"))
    with pytest.raises(BadInput, match=r"cannot set 'NVIDIA_VISIBLE_DEVICES'.*Use --gpus"):
        pods.executor.check(JobSpec.of(env=asked))


def test_jobs_that_cannot_start_say_why(make_pods, kubernetes, monkeypatch):
    monkeypatch.setattr(attempt, "SLOW", 600)  # A slow start would be explained before the failed pull.
    serve = (
        "echo ready; exec httpd -f -p 127.0.0.1:5000 -h /etc"  # A registry with no images, in the cluster's network.
    )
    make_pods(pod_template={"spec": {"hostNetwork": True}}).ready(serve, grace=0)
    pods = make_pods(secrets=("absent",))
    no_image = pods.start(image="localhost:5000/missing:1", slots=BOTH)
    no_registry = pods.start(image="localhost:5001/large:1")
    no_secret = pods.start(secrets=("absent",))
    invalid = pods.start(env={"A=B": "x"})
    no_room = pods.start("echo ran", slots={"node-1": (0,), "node-2": tuple(range(9))})
    empty_bin = {"volumes": [{"name": "bin"}], "containers": [{"volumeMounts": [{"name": "bin", "mountPath": "/bin"}]}]}
    shell_less = make_pods(pod_template={"spec": empty_bin})
    no_shell = shell_less.start()
    for launch, code, words in [
        (no_image, 125, "localhost:5000/missing:1: not found"),
        (no_secret, 125, 'secret "absent" not found'),
        (invalid, 125, "Kubernetes refused its pod"),
        (no_room, None, "Rank 1: Kubernetes rejected its pod on node-2. OutOfnvidia.com/gpu"),
    ]:
        end = pods.ended(launch)
        assert (end.exit_code, end.noticed) == (code, False)
        assert words in end.message
        assert not pods.reports(Running, launch)
    assert "Pull" in eventually(lambda: pods.reports(Stalled, no_registry))[0].message
    assert not pods.reports(Ended, no_registry)
    assert shell_less.ended(no_shell).exit_code == 125 and "needs /bin/sh" in shell_less.ended(no_shell).message
    assert pods.log(no_room) == ""  # all ranks or none
    assert not any(isinstance(seen, NodeSick) or getattr(seen, "cordon", None) for seen in pods.seen + shell_less.seen)


def test_a_pod_that_someone_else_ends_is_lost_but_gets_its_notice(pods, kubernetes, monkeypatch):
    monkeypatch.setattr(attempt, "SETTLE", 1)
    deleted, evicted, forced = pods.start(SAVES), pods.start(SAVES), pods.start(SAVES, grace=1)
    finished = pods.start("exit 4")
    for launch in (deleted, evicted, forced):
        pods.printed(launch, "ready")
    kubernetes.call("DELETE", path_of(kubernetes, deleted))
    path = path_of(kubernetes, evicted)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": path.rpartition("/")[2]}}
    kubernetes.call("POST", f"{path}/eviction", eviction)
    kubernetes.call("PATCH", path_of(kubernetes, forced), {"metadata": {"finalizers": None}})
    kubernetes.call("DELETE", f"{path_of(kubernetes, forced)}?gracePeriodSeconds=0")
    for launch, words in [(deleted, "Someone else deleted"), (evicted, "EvictionByEvictionAPI"), (forced, "by force")]:
        end = pods.ended(launch)
        assert (end.exit_code, end.noticed) == (None, False)
        assert words in end.message
    assert "saved: Kubernetes is ending this pod" in pods.log(deleted)

    pods.ended(finished)
    kubernetes.call("DELETE", path_of(kubernetes, finished))
    pods.reopen()
    pods.repeat(finished)
    pods.repeat(forced)
    assert pods.ended(finished).exit_code == 4
    assert "no longer exists" in pods.ended(forced).message
    assert not pod_of(kubernetes, forced)


def test_stops_work_in_debians_shell_and_against_a_job_that_kills_its_supervisor(make_pods, monkeypatch):
    monkeypatch.setattr(stop, "KILL_DELAY", 600)
    folders = [path for path in ("/bin", "/usr", "/lib", "/lib64") if Path(path).exists()]
    volumes = [{"name": path[1:], "hostPath": {"path": path}} for path in folders]
    mounts = [{"name": path[1:], "mountPath": path, "readOnly": True} for path in folders]
    container = {"volumeMounts": mounts, "securityContext": {"runAsUser": 1000}}
    pods = make_pods(pod_template={"spec": {"volumes": volumes, "containers": [container]}})
    interrupted = pods.start(f"trap 'exit 2' INT; {IDLE}", signal="INT")
    piped = pods.start(command=("bash", "-c", f"""sh -c "trap 'sleep 0.3; echo saved; exit' TERM; {IDLE}" | cat"""))
    stubborn = pods.start(f"trap '' TERM; setsid sleep 300 & {IDLE}", grace=0.3)
    leftover = "trap 'echo told; exit' TERM; sleep 300 & : >/tmp/up; wait"
    untidy = pods.start(f'sh -c "{leftover}" & until [ -e /tmp/up ]; do sleep 0.1; done; exit 3')
    rogue = pods.start(f"kill -9 -1; {IDLE}", grace=0.3)
    for launch in (interrupted, piped, stubborn, rogue):
        pods.printed(launch, "ready")
        pods.stop(launch)
    assert pods.ended(interrupted).exit_code == 2
    assert pods.ended(piped).noticed and "saved" in pods.log(piped)
    assert pods.ended(stubborn).exit_code == 137 and "end of its grace" in pods.ended(stubborn).message
    monkeypatch.setattr(stop, "KILL_DELAY", 2)  # Any sooner, the kubelet might have killed the others too.
    assert pods.ended(untidy).exit_code == 3 and pods.log(untidy) == "told\n"
    assert (pods.ended(rogue).exit_code, pods.ended(rogue).noticed) == (137, True)


def test_nothing_runs_until_its_handles_are_committed_and_orphans_are_removed(make_pods, kubernetes, monkeypatch):
    monkeypatch.setattr(cluster, "TICK", 0.05)
    monkeypatch.setattr(cluster, "ORPHAN_TICKS", 5)
    pods = make_pods()
    orphan, kept = pods.start(SAVES, gpus=(0, 1)), pods.start(SAVES)
    pods.running(orphan), pods.running(kept)
    pods.commits = False
    unbound, replaced = pods.start("echo ran"), pods.start("echo ran")
    first = eventually(lambda: pods.reports(Prepared, unbound))[0]
    eventually(lambda: pods.reports(Prepared, replaced))
    pods.reopen()
    time.sleep(0.5)
    assert len(kubernetes.pods()) == 4  # until the controller speaks, any of them may be wanted

    pods.handles[replaced.id] = ("the UID of an earlier pod",)
    for launch in (kept, unbound, replaced):
        pods.repeat(launch)
    assert eventually(lambda: pods.reports(Prepared, unbound)) == [first]
    assert pods.ended(replaced).exit_code is None
    eventually(lambda: node(pods, "node-1").taken[0] == 2)
    eventually(lambda: not pod_of(kubernetes, orphan) and node(pods, "node-1").taken[0] == 0)
    assert not any("nodeName" in pod_of(kubernetes, launch)["spec"] for launch in (unbound, replaced))
    assert pod_of(kubernetes, kept)["status"]["phase"] == "Running"


def test_nodes_are_found_by_label_and_honour_cordons_taints_and_other_pods(make_pods, kubernetes):
    labels = {"lab": "yes", "nvidia.com/gpu.product": "H100", "rack": "r1"}
    kubernetes.add_node("a", labels=labels)
    kubernetes.add_node("no-gpus", gpus=0, labels=labels)
    template = {"spec": {"tolerations": [{"key": "lab", "value": "ours"}]}}
    pods = make_pods(node_selector={"lab": "yes"}, topology_label="rack", pod_template=template)
    (seen,) = pods.seen
    assert (seen.name, seen.pool, len(seen.gpus), seen.cpus, seen.memory, seen.zone) == (
        "a",
        "H100",
        8,
        64,
        1 << 39,
        "r1",
    )

    def after(patch, part=""):
        before = node(pods, "a")
        kubernetes.call("PATCH", f"nodes/a{part}", patch)
        return eventually(lambda: node(pods, "a") != before and node(pods, "a"))

    tolerated = [{"key": key, "value": "ours", "effect": "NoSchedule"} for key in ("lab", "nvidia.com/gpu")]
    assert "repair" in after({"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}}).cordon
    assert after({"spec": {"taints": tolerated}}).cordon is None
    assert "cordoned" in after({"spec": {"unschedulable": True}}).cordon
    assert after({"status": {"allocatable": {"nvidia.com/gpu": "7"}}}, "/status").taken == (1, 0, 0)
    foreign_pod(kubernetes, "theirs", "a", **{"nvidia.com/gpu": "3", "cpu": "1500m", "memory": "1Gi"})
    eventually(lambda: node(pods, "a").taken == (4, 1.5, 1 << 30))
    kubernetes.call("PATCH", "namespaces/default/pods/theirs/status", {"status": {"phase": "Succeeded"}})
    eventually(lambda: node(pods, "a").taken == (1, 0, 0))
    kubernetes.call("DELETE", "nodes/a")
    eventually(lambda: node(pods, "a") == NodeGone("a"))


def test_a_lost_node_keeps_its_gpus_and_many_lost_nodes_pause(make_pods, kubernetes, monkeypatch):
    monkeypatch.setattr(cluster, "TICK", 0.05)
    for name in "ab":
        kubernetes.add_node(name)
    pods = make_pods(node_timeout=1.5)
    launch = pods.start("echo ran", slots=on("a", gpus=3))
    eventually(lambda: (pod_of(kubernetes, launch) or {"spec": {}})["spec"].get("nodeName"))
    with monkeypatch.context() as patch:  # The first node must not be lost before the second is NotReady.
        patch.setattr(Nodes, "pass_time", lambda *_, **__: None)
        for name in "ab":
            kubernetes.set_ready(name, False)
        assert "NotReady at once" in eventually(lambda: paused(pods))
    time.sleep(2)
    assert not pods.reports(Ended, launch) and not node(pods, "a").down

    kubernetes.set_ready("b", True)
    end = pods.ended(launch)
    assert end.exit_code is None and "node a was lost" in end.message
    assert not paused(pods) and node(pods, "a").down and node(pods, "a").taken[0] == 3
    pods.executor.forget(launch.id)
    kubernetes.set_ready("a", True)
    eventually(lambda: not node(pods, "a").down)
    assert node(pods, "a").taken[0] == 3
    kubernetes.call("DELETE", f"{path_of(kubernetes, launch)}?gracePeriodSeconds=0")  # as its kubelet would
    eventually(lambda: node(pods, "a").taken[0] == 0)


class Relay:
    """A way to the API server that can be cut."""

    def __init__(self, target):
        self.port = reserved_port()
        self.url, self._target = f"https://127.0.0.1:{self.port}", target.removeprefix("https://")

    @contextlib.contextmanager
    def up(self):
        listen = f"TCP-LISTEN:{self.port},bind=127.0.0.1,fork,reuseaddr,nodelay"
        with subprocess.Popen(["socat", listen, f"TCP:{self._target},nodelay"], start_new_session=True) as socat:
            try:
                eventually(self._listens)
                yield
            finally:
                os.killpg(socat.pid, signal.SIGKILL)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def test_an_outage_and_a_restart_lose_no_status_and_no_line(make_pods, kubernetes, tmp_path):
    relay = Relay(kubernetes.server)
    with relay.up():
        pods = make_pods(kubernetes.write_kubeconfig(tmp_path / "kubeconfig", server=relay.url))
        counting = pods.start("trap 'echo end; exit' TERM; i=0; while :; do echo $((i += 1)); sleep 0.02; done")
        pods.printed(counting, "5\n")
        pods.reopen()
        pods.repeat(counting)
        pods.printed(counting, "25\n")
    assert "does not answer" in eventually(lambda: paused(pods))
    late = pods.start("exit 3")
    pods.stop(counting)
    kubernetes.add_node("new")
    assert "Kubernetes says" in eventually(lambda: pods.reports(Stalled, late))[0].message
    assert not pods.reports(Ended, counting)
    with relay.up():
        assert pods.ended(counting).noticed
        assert pods.ended(late).exit_code == 3
        assert not paused(pods) and node(pods, "new")
    *numbers, last = pods.log(counting).replace("Terminated\n", "").split()
    assert (numbers, last) == ([str(n + 1) for n in range(len(numbers))], "end")


def test_a_watch_that_expired_lists_again_without_a_pause(make_pods, kubernetes, monkeypatch):
    watch, watched = Api.watch, []

    def watch_from_long_ago(api, resource, version, seconds):
        watched.append(resource)
        if resource == "nodes" and watched.count(resource) == 1:  # A young cluster may still have all their history.
            raise ApiError(410, "too old resource version")
        return watch(api, resource, "1" if watched.count(resource) == 1 else version, seconds)

    monkeypatch.setattr(Api, "watch", watch_from_long_ago)
    monkeypatch.setattr("fairgpu.executors.kubernetes.watch.STALE_AFTER", 60)  # A slow list would be a reason to pause.
    pods = make_pods()
    eventually(lambda: watched.count("nodes") >= 2)
    kubernetes.add_node("new")
    eventually(lambda: any(seen.name == "new" for seen in pods.seen))
    assert not any(isinstance(seen, Paused) for seen in pods.seen)


def test_connecting_says_what_is_wrong(kubernetes, tmp_path):
    def attempt_with(kubeconfig=kubernetes.kubeconfig, **changes):
        connect(tmp_path, "test", kubeconfig, replace(Settings(namespace=NAMESPACE), **changes))

    with pytest.raises(FairgpuError, match=r"may not create pods in namespace kube-system, .*deploy/rbac\.yaml"):
        attempt_with(namespace="kube-system")
    with pytest.raises(FairgpuError, match="may not list nodes in the cluster"):
        attempt_with(kubernetes.write_kubeconfig(tmp_path / "nobody", account="default"))
    with pytest.raises(BadInput, match='namespaces "absent" not found'):
        attempt_with(kubernetes.admin_kubeconfig, namespace="absent")
    with pytest.raises(BadInput, match=r'unknown field "spec\.volume"'):
        attempt_with(pod_template={"spec": {"volume": []}})
    with pytest.raises(Unavailable, match=r"cannot reach Kubernetes at https://127\.0\.0\.1"):
        attempt_with(kubernetes.write_kubeconfig(tmp_path / "closed", server=Relay(kubernetes.server).url))
    (tmp_path / "expired").write_text(kubernetes.kubeconfig.read_text().replace('"token": "', '"token": "x'))
    with pytest.raises(FairgpuError, match="refused the credentials"):
        attempt_with(tmp_path / "expired")
    plugin = '"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "no-such-plugin"}'
    for pattern, replacement, words in [
        (r"ca\.crt", "absent.crt", "file that it names is missing"),
        (r"ca\.crt", "admin.crt", "is not trusted"),
        (r'"token": "[^"]*"', plugin, "no-such-plugin.*service account's token"),
    ]:
        (tmp_path / "broken").write_text(re.sub(pattern, replacement, kubernetes.kubeconfig.read_text()))
        with pytest.raises(BadInput, match=words):
            attempt_with(tmp_path / "broken")
    assert not kubernetes.pods()


@pytest.mark.parametrize(("sayers", "done"), [("0", False), ("0|1", True)])
def test_a_gang_is_done_only_if_every_rank_says_so(pods, sayers, done):
    last_words = f"case $NODE_RANK in {sayers}) echo fairgpu: done ;; esac; exit 0"
    script = f"trap '{last_words}' TERM; echo ready; while :; do sleep 0.05; done"
    launch = pods.ready(script, slots={"node-1": (0,), "node-2": (0,)})
    pods.printed(launch, "ready", rank=1)
    end = pods.stopped(launch)
    assert (end.exit_code, end.done) == (0, done)


def test_without_a_volume_for_checkpoints_no_save_is_believed(make_pods):
    bare = make_pods()
    launch = bare.start("echo fairgpu: saves=notice; echo fairgpu: saved")
    assert bare.ended(launch).exit_code == 0 and "fairgpu: saved" in bare.log(launch)
    assert not bare.reports(Saved | SavesAtNotice, launch)


def test_a_kubelet_is_reminded_of_a_release_while_its_rank_prints_nothing(pods, kubernetes, monkeypatch):
    monkeypatch.setattr(attempt, "REMINDER_PAUSES", (0.1,))
    launch = pods.start("exec sleep 600", slots=BOTH)
    pods.running(launch)
    eventually(lambda: all("fairgpu/reminder" in pod["metadata"]["annotations"] for pod in kubernetes.pods()))


def test_a_kubelet_is_reminded_of_a_notice_that_seems_not_to_have_arrived(pods, kubernetes, monkeypatch):
    monkeypatch.setattr(stop, "FIRST_REMINDER", 0.1)
    launch = pods.ready(f"trap '' TERM; {IDLE}")
    pods.stop(launch)
    eventually(lambda: "fairgpu/reminder" in pod_of(kubernetes, launch)["metadata"]["annotations"])
