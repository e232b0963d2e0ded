"""The parts of the Kubernetes executor that need no cluster, and the cases that the test cluster cannot produce."""

import json
import random

import pytest

from fairgpu.config import load_config
from fairgpu.errors import BadInput
from fairgpu.executors.kubernetes import Settings, check_installed
from fairgpu.executors.kubernetes.access import find_cluster
from fairgpu.executors.kubernetes.log_collector import LogWriter
from fairgpu.executors.kubernetes.manifest import pod_manifest
from fairgpu.executors.kubernetes.outcome import outcome_of_rank
from fairgpu.executors.kubernetes.pods import read_pod
from fairgpu.executors.local.interactive import hold_log
from fairgpu.executors.logs import GAP, read_log
from tests.support.launches import make_launch

LAUNCH = make_launch(memory=1 << 30)

TEMPLATE = """\
apiVersion: v1
kind: Pod
metadata:
  labels: {team: "2024"}
spec:
  securityContext: {runAsUser: 1000, runAsNonRoot: true}
  volumes:
    - {name: keys, secret: {secretName: keys, defaultMode: 0440}}
  containers:
    - env: [{name: NCCL_SOCKET_IFNAME, value: eth0}]
      resources: {limits: {rdma/hca: 1}}
"""


def whole_log(folder):
    parts, offset = [], 0
    while (chunk := read_log(folder, offset, 1 << 20)).data:
        parts.append(chunk.data)
        offset = chunk.next_offset
    return b"".join(parts)


def stamp(tenths):
    return b"2026-12-25T10:%02d:%02d.%d00000000Z" % (tenths // 600, tenths // 10 % 60, tenths % 10)


def stream(lines, since):
    """As a kubelet answers: from the start of that second."""
    return b"".join(b"%s %s" % line for line in lines if not since or line[0][:19] >= since[:19].encode())


@pytest.mark.parametrize("seed", range(30))
def test_broken_streams_restarts_and_rival_servers_leave_the_exact_log(tmp_path, seed):
    chance = random.Random(seed)
    times = sorted(chance.choices(range(100), k=60))  # some lines share a time
    words = [b"", b"step", b"\xff\r", stamp(5) + b" quoted", b"x" * 70]
    lines = [(stamp(time), chance.choice(words) + b"\n") for time in times] + [(stamp(100), b"no newline")]
    writers = [LogWriter(tmp_path, segment=512) for _ in range(2)]
    for written in [*sorted(chance.choices(range(len(lines)), k=12)), None]:
        which = chance.randrange(2)
        if chance.random() < 0.3:
            writers[which] = LogWriter(tmp_path, segment=512)
        data = stream(lines[:written], writers[which].rewind())
        if written is not None:
            data = chance.choice([data[: chance.randint(0, len(data))], data + b"unable to retrieve container logs"])
        while data:
            size = chance.randint(1, 90)
            writers[which].write(data[:size])
            data = data[size:]
    assert whole_log(tmp_path) == b"".join(text for _, text in lines)


def test_a_log_is_bounded_and_shows_what_it_missed(tmp_path):
    writer = LogWriter(tmp_path, segment=100)
    writer.write(stream([(stamp(time), b"%09d\n" % time) for time in range(200)], writer.rewind()))
    assert sum(path.stat().st_size for path in tmp_path.glob("log.*")) == 800
    writer.write(stream([(stamp(900), b"after a rotation\n")], writer.rewind()))
    assert whole_log(tmp_path).startswith(b"000000000\n")
    assert b"000000009\n\n[fairgpu: 1400 bytes of output were dropped here]\n000000150\n" in whole_log(tmp_path)
    assert whole_log(tmp_path).endswith(b"000000199\n" + GAP + b"after a rotation\n")


def test_what_a_slow_reader_has_yet_to_take_is_kept_until_it_has(tmp_path):
    writer, lines = LogWriter(tmp_path, segment=100), [(stamp(time), b"%09d\n" % time) for time in range(300)]
    hold_log(tmp_path, 150)
    writer.write(stream(lines[:200], writer.rewind()))
    assert whole_log(tmp_path) == b"".join(text for _, text in lines[:200])
    hold_log(tmp_path, None)
    writer.write(stream(lines, writer.rewind()))
    assert sum(path.stat().st_size for path in tmp_path.glob("log.*")) == 800


def seen(status=None, **spec):
    pod = pod_manifest(LAUNCH, 0, "lab", Settings(image="train"))
    pod["metadata"] |= {"namespace": "default", "uid": "u", "resourceVersion": "1"}
    pod["spec"] |= {"nodeName": "a", **spec}
    return read_pod(pod | {"status": status or {}}, "lab", "default")


@pytest.mark.parametrize(
    ("ended", "status", "code", "words"),
    [
        ({"exitCode": 137, "reason": "OOMKilled"}, {}, 137, "raise --memory above its 1G"),
        ({"exitCode": 1, "reason": "OOMKilled", "message": "exited\n"}, {}, 1, "ran out of memory"),
        ({"exitCode": 255, "reason": "Unknown"}, {}, None, "when a node restarts"),
        ({"exitCode": 137}, {"reason": "Evicted", "message": "low on disk"}, None, "Evicted: low on disk"),
        ({"exitCode": 137, "reason": "ContainerStatusUnknown"}, {}, None, "Its pod on a failed"),
    ],
)
def test_kills_by_the_kernel_and_the_kubelet(ended, status, code, words):
    containers = [{"name": "job", "state": {"terminated": ended}}]
    outcome = outcome_of_rank(seen({"phase": "Failed", "containerStatuses": containers, **status}), LAUNCH)
    assert outcome.exit_code == code
    assert words in outcome.message


def test_a_pod_holds_what_the_kubelet_counts():
    def asks(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu}}, **more}

    sidecar, two = asks("1", restartPolicy="Always"), [asks("500m"), asks("1.5")]
    assert seen(containers=two, overhead={"cpu": "250m"}).holds[1] == 2.25
    assert seen(containers=two, initContainers=[asks("2"), sidecar]).holds[1] == 3
    assert seen(containers=two, initContainers=[sidecar, asks("4")]).holds[1] == 5


def settings_from(folder, section, template=TEMPLATE, encoding="utf-8"):
    (folder / "pod.yaml").write_bytes(template.encode(encoding))
    (folder / "fairgpu.yaml").write_text(f"kubernetes:\n  {section}\n")
    return load_config(folder / "fairgpu.yaml").kubernetes


def test_the_section_is_read_with_paths_beside_the_file(tmp_path):
    section = "{node-selector: {lab/gpu: true}, secrets: [hub], log_dir: logs, start_timeout: 2m, node_timeout: 90s}"
    assert settings_from(tmp_path, section) == Settings(
        node_selector={"lab/gpu": "true"},
        secrets=("hub",),
        log_dir=tmp_path / "logs",
        start_timeout=120,
        node_timeout=90,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_template_keeps_its_types_and_outranks_the_user(tmp_path, encoding):
    saved = f"---\n{TEMPLATE}---\n".replace("\n", "\r\n")
    settings = settings_from(tmp_path, "{pod_template: pod.yaml, image: train}", saved, encoding)
    env = {"NCCL_SOCKET_IFNAME": "mine", "MELLANOX_VISIBLE_DEVICES": "all", "NVIDIA_TF32_OVERRIDE": "0"}
    launch = make_launch(env=env)
    pod = pod_manifest(launch, 0, "lab", settings)
    (container,) = pod["spec"]["containers"]
    assert pod["metadata"]["labels"]["team"] == "2024"
    assert pod["spec"]["securityContext"] == {"runAsUser": 1000, "runAsNonRoot": True}
    assert pod["spec"]["volumes"][0]["secret"]["defaultMode"] == 0o440
    assert container["resources"]["limits"] == {"rdma/hca": 1, "nvidia.com/gpu": "1"}
    given = [(entry["name"], entry["value"]) for entry in container["env"] if entry["name"] in env]
    assert given == [("NCCL_SOCKET_IFNAME", "eth0"), ("NVIDIA_TF32_OVERRIDE", "0")]
    assert pod == pod_manifest(launch, 0, "lab", settings)  # the template itself is untouched


@pytest.mark.parametrize(
    ("section", "template", "complaint"),
    [
        ("namespace: ../x", "", "fairgpu.yaml, line 2: 'namespace' must be a name"),
        ("imag: x", "", "Did you mean 'image'"),
        ("node_selector: {a b: c}", "", "must be the name of a label"),
        ("pod_template: absent.yaml", "", "line 2: .*absent.yaml"),
        ("pod_template: {spec: {}}", "", "must be the path of a file"),
        ("pod_template: pod.yaml", "kind: Deployment\nspec: {}", "pod.yaml, line 1: 'kind' must be Pod"),
        ("pod_template: pod.yaml", "", "has no 'spec'"),
        ("pod_template: pod.yaml", "volumes: []", "unknown key 'volumes'"),
        ("pod_template: pod.yaml", "spec:\n  hostPID: true", "line 2: a pod template cannot set 'hostPID'"),
        ("pod_template: pod.yaml", "spec: {nodeSelector: {a: b}}", "use kubernetes.node_selector"),
        ("pod_template: pod.yaml", "spec: {containers: [{name: a}, {name: b}]}", "has one container"),
        ("pod_template: pod.yaml", "spec: {containers: [{resources: {limits: {cpu: 1}}}]}", "cannot set 'cpu'"),
        ("pod_template: pod.yaml", "spec: {resourceClaims: [{name: a}]}", "only kube-scheduler can allocate"),
        ("pod_template: pod.yaml", "spec: {containers: [{resources: {claims: [{name: a}]}}]}", "only kube-scheduler"),
        (
            "pod_template: pod.yaml",
            "spec: {containers: [{env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}]}]}",
            "share GPU 0",
        ),
        ("pod_template: pod.yaml", "spec: {volumes: [data]}", "must be a mapping"),
        ("pod_template: pod.yaml", "metadata: {labels: [a]}", "must be a mapping"),
        ("pod_template: pod.yaml", "spec: {hostname: !mine x}", "not plain YAML"),
    ],
)
def test_mistakes_in_the_section_and_the_template(tmp_path, section, template, complaint):
    with pytest.raises(BadInput, match=complaint):
        settings_from(tmp_path, section, template)


KUBECONFIG = {
    "current-context": "a",
    "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
    "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1"}}],
    "users": [{"name": "a", "user": {"token": "hush"}}],
}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "not a kubeconfig"),
        ("token: 'hush", "not a kubeconfig"),
        ("budgets: {}", "'clusters' is missing"),
        (json.dumps(KUBECONFIG | {"current-context": "b"}), "Context 'b' not found"),
        (json.dumps(KUBECONFIG).replace("https://", ""), "does not start with https://"),
        (
            json.dumps(KUBECONFIG).replace('"token"', '"client-key": "k", "client-certificate"'),
            "file that it names is missing",
        ),
    ],
)
def test_a_bad_kubeconfig_is_named(tmp_path, text, complaint):
    (tmp_path / "config").write_text(text)
    with pytest.raises(BadInput, match=f"cannot use {tmp_path}/config: .*{complaint}") as refusal:
        find_cluster(tmp_path / "config")
    assert "hush" not in str(refusal.value)


def test_a_kubeconfig_saved_by_powershell_is_read(tmp_path):
    (tmp_path / "config").write_text(json.dumps(KUBECONFIG, indent=2), encoding="utf-16", newline="\r\n")
    assert find_cluster(tmp_path / "config").url == "https://127.0.0.1:1"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("fairgpu.executors.kubernetes.find_spec", lambda _: None)
    with pytest.raises(BadInput, match=r"pip install .*\[kubernetes\]"):
        check_installed()
