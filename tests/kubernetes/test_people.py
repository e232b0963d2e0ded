"""Users' uids, secrets and volumes, in pods."""

import json
import os
from pathlib import Path
from unittest.mock import Mock

import pytest

from fairgpu import Client
from fairgpu.cli.commands.doctor import people
from fairgpu.config import load_config
from fairgpu.errors import BadInput, Forbidden
from fairgpu.executors.base import AttemptId, Finished
from fairgpu.executors.kubernetes import Settings, connect
from fairgpu.executors.kubernetes.job_checks import check_spec
from fairgpu.executors.kubernetes.manifest import pod_manifest
from fairgpu.executors.kubernetes.nodes import Nodes
from fairgpu.executors.kubernetes.settings import Account
from fairgpu.spec import JobSpec
from tests.executors.conftest import Harness
from tests.support.cluster import IMAGE, NAMESPACE
from tests.support.launches import make_launch
from tests.support.server import Server

DEPLOY = Path(__file__).parents[2] / "deploy"
SHIPPED = load_config(DEPLOY / "fairgpu.yaml").kubernetes.pod_template
BUDGETS = {"vision": {"share": 1, "members": ["ada"]}, "language": {"share": 1, "members": ["bo", "cy"]}}
USERS = {"ada": {"uid": 2001, "groups": [3000]}, "bo": {"uid": 2002, "gid": 50}}


def settings_of(folder, section, template=SHIPPED):
    (folder / "pod.yaml").write_text(json.dumps(template))
    (folder / "fairgpu.yaml").write_text(f"kubernetes: {{pod_template: pod.yaml, image: '{IMAGE}', {section}}}")
    return load_config(folder / "fairgpu.yaml").kubernetes


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("users: {ada: {uid: 7}, bo: {uid: 7}}", "ada has the uid 7 too"),
        ("users: {ada: {uid: 1000}}", "1000 is for the users who are not listed"),
        ("users: {ada: {uid: 0}}", "from 1 to"),
        ("users: {ada: {uid: 7, groups: [0]}}", "from 1 to"),
        ("secrets: [key], budgets: {a: {secrets: [key]}}", "gives 'key' to everyone"),
        ("budgets: {/a: {secrets: [key]}}", "cannot name a budget"),
        ("budgets: {a: {volumes: [{claim: checkpoints, path: /all}]}}", "everyone's checkpoints"),
        ("budgets: {a: {volumes: [{claim: c, path: /fairgpu/run}]}}", "outside /fairgpu"),
        ("budgets: {a: {volumes: [{claim: c, path: /c, sub_path: ../b}]}}", "without '..'"),
        ("budgets: {a: {volumes: [{claim: c, path: /c}, {claim: d, path: /c/}]}}", "another volume"),
    ],
)
def test_a_configuration_that_would_not_keep_people_apart_is_refused(tmp_path, section, words):
    with pytest.raises(BadInput, match=f"line 1: .*{words}"):
        settings_of(tmp_path, section)


def test_no_image_or_variable_chooses_a_uid_or_a_folder_of_someone_else(tmp_path):
    mounts = [{"name": "homes", "mountPath": "/home", "subPathExpr": "$(USER)"}]
    settings = settings_of(tmp_path, "users: {ada: {uid: 7}}", {"spec": {"containers": [{"volumeMounts": mounts}]}})
    with pytest.raises(BadInput, match="which folder of a volume"):
        check_spec(JobSpec.of(env={"USER": "ada"}), settings)
    (container,) = pod_manifest(make_launch(user="bo", env={"USER": "ada"}), 0, "lab", settings)["spec"]["containers"]
    assert container["securityContext"]["runAsUser"] == container["securityContext"]["runAsGroup"] == 65534
    named = [(each["name"], each["value"]) for each in container["env"] if each["name"] in ("USER", "HOME")]
    assert named == [("USER", "bo"), ("HOME", "/tmp")]


def test_the_groups_of_an_image_are_ignored_where_the_node_can_do_that():
    nodes = Nodes(Settings())
    for name, features in ("new", {"supplementalGroupsPolicy": True}), ("old", {}):
        nodes.update(
            {"metadata": {"name": name}, "status": {"capacity": {"nvidia.com/gpu": "1"}, "features": features}}
        )
    assert [nodes.can_ignore_groups_of_image(name) for name in ("new", "old", "gone")] == [True, False, False]


def shipped_template(folder):
    """The template of deploy/, with its checkpoints in a folder that is prepared as the manual says of NFS."""
    folder.mkdir()
    os.chown(folder, 0, 1000)
    folder.chmod(0o2775)
    return {"spec": SHIPPED["spec"] | {"volumes": [{"name": "checkpoints", "hostPath": {"path": str(folder)}}]}}


@pytest.fixture
def belongings(kubernetes, tmp_path):
    """A secret, a bound claim with one file, and the right to make network policies."""
    (tmp_path / "data/train").mkdir(parents=True)
    (tmp_path / "data/train/cat").write_text("meow")
    size = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    volume = size | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": str(tmp_path / "data")}}
    claim = size | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": "vision"}
    parts = {"PersistentVolume": {"spec": volume}, "PersistentVolumeClaim": {"spec": claim}}
    parts["Secret"] = {"stringData": {"KEY": "s3"}}
    items = [{"apiVersion": "v1", "kind": kind, "metadata": {"name": "vision"}} | part for kind, part in parts.items()]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    kubernetes.kubectl("apply", "-n", NAMESPACE, "-f", DEPLOY / "network.yaml", "-f", "-", stdin=listed)
    yield
    kubernetes.kubectl(
        "delete", "-n", NAMESPACE, "--wait=false", "-f", DEPLOY / "network.yaml", "-f", "-", stdin=listed
    )


def test_each_user_has_their_own_uid_secrets_volumes_and_network(kubernetes, belongings, tmp_path):
    (tmp_path / "pod.yaml").write_text(json.dumps(shipped_template(tmp_path / "checkpoints")))
    volumes = [{"claim": "vision", "path": "/data", "sub_path": "train", "read_only": True}]
    section = {"namespace": NAMESPACE, "image": IMAGE, "pod_template": "pod.yaml", "users": USERS}
    section["budgets"] = {"vision": {"secrets": ["vision"], "volumes": volumes}}
    options = ("--kubeconfig", kubernetes.kubeconfig, "--port", "0")
    server = Server(tmp_path, json.dumps({"budgets": BUDGETS, "kubernetes": section}), options).start()
    try:
        tokens = {name: server.client().create_token(user=name)["token"] for name in ("ada", "bo", "cy")}
        ada, bo, cy = clients = [Client(url=server.url, token=token) for token in tokens.values()]
        script = """cd $FAIRGPU_CHECKPOINT_DIR && mkdir saved && echo $(id -u) $(id -G) $USER $KEY $(cat /data/cat 2>&-)
            ! grep ' /data .* rw' /proc/mounts"""
        secrets = {ada: ["vision"], bo: [], cy: []}
        ids = [client.submit(["sh", "-c", script], secrets=secrets[client])["id"] for client in clients]
        with pytest.raises(BadInput, match="not among the secrets"):
            bo.submit(["true"], secrets=["vision"])
        assert [client.wait(id)["state"] for client, id in zip(clients, ids, strict=True)] == ["succeeded"] * 3
        assert [b"".join(client.logs(id)) for client, id in zip(clients, ids, strict=True)] == [
            b"2001 2001 1000 3000 ada s3 meow\n",
            b"2002 50 1000 bo\n",
            b"1000 1000 job\n",
        ]
        assert not cy.job(ids[0])["command"]
        with pytest.raises(Forbidden):
            b"".join(cy.logs(ids[0]))
    finally:
        server.kill()
    policies = json.loads(kubernetes.kubectl("get", "networkpolicies", "-n", NAMESPACE, "-o", "json"))["items"]
    by_user = {policy["metadata"]["annotations"]["fairgpu/user"]: policy["spec"] for policy in policies}
    assert len({str(by_user[name]["podSelector"]) for name in tokens}) == 3
    assert all(spec["ingress"] == [{"from": [{"podSelector": spec["podSelector"]}]}] for spec in by_user.values())


def test_a_job_keeps_its_files_when_it_gets_a_uid_and_they_are_pruned_when_nobody_has_it(kubernetes, tmp_path):
    template, users = shipped_template(tmp_path / "checkpoints"), {}
    settings = Settings(namespace=NAMESPACE, image=IMAGE, pod_template=template, users=users)
    pods = Harness(lambda: connect(tmp_path / "home", "people", kubernetes.kubeconfig, settings))
    save = "cd $FAIRGPU_CHECKPOINT_DIR; umask 077; mkdir -p saved/$(id -u); id -u | tee -a saved/log >saved/$(id -u)/x"
    try:
        pods.output(save)
        users["ada"] = Account(2001, 2001)
        assert pods.output(f"{save}; cat saved/log", id=AttemptId(1, 2)) == "1000\n2001\n"
        users.clear()
        assert pods.executor.prune([Finished(1, "ada", 2)]) == {}
    finally:
        pods.executor.close()
    assert not (tmp_path / "checkpoints/people/1").exists()


def test_doctor_names_a_user_who_cannot_write_checkpoints(kubernetes, tmp_path):
    template = shipped_template(tmp_path / "checkpoints")
    template["spec"]["securityContext"] = {"runAsUser": 0}  # Root owns the folders, so only it can write.
    settings_of(tmp_path, f"namespace: {NAMESPACE}, users: {{bo: {{uid: 2002}}}}", template)
    setup = Mock(config=tmp_path / "fairgpu.yaml", kubeconfig=kubernetes.kubeconfig)
    as_root, unwritable, _ = people.on_kubernetes(setup)
    assert "become root" in as_root.message
    assert unwritable.status == "problem"
    assert "bo, as uid 2002, cannot write checkpoints. A new folder has the mode 2775" in unwritable.message
