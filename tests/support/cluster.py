"""A pytest plugin with the fixture `kubernetes`: a real cluster of two nodes with 8 pretend GPUs each.

The whole run shares one cluster, so under xdist all the tests that use it go to one worker. To skip its start-up
while you work, run `tests/support/local-k8s up DIR` and set FAIRGPU_TEST_CLUSTER=DIR.
"""

import json
import os
import shutil
import ssl
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx2 as httpx
import pytest
from ruamel.yaml import YAML

from tests.support.needs import lacking
from tests.support.waiting import eventually

SCRIPT = Path(__file__).with_name("local-k8s")
RBAC = Path(__file__).parents[2] / "deploy/rbac.yaml"
KUBECTL = Path(os.environ.get("LOCAL_K8S_TOOLS", "~/.cache/local-k8s")).expanduser() / "bin/kubectl"
IMAGE = "localhost/busybox:local"
NAMESPACE = "fairgpu-jobs"
NODES = ("node-1", "node-2")


def lending_python(python, *folders):
    """The cluster's one image has no Python. These volumes and mounts give a pod that one, and more of this machine."""
    paths = {*map(Path, ("/usr", "/lib", "/lib64")), Path(python).resolve().parents[1], *folders}
    found = {f"host-{number}": str(path) for number, path in enumerate(paths) if path.exists()}
    return (
        [{"name": name, "hostPath": {"path": path}} for name, path in found.items()],
        [{"name": name, "mountPath": path, "readOnly": True} for name, path in found.items()],
    )


class Kubernetes:
    """`kubeconfig` is the service account of deploy/rbac.yaml. Everything else here acts as the administrator."""

    def __init__(self, folder):
        self.folder = folder
        self.admin_kubeconfig = folder / "kubeconfig"
        self.server = YAML(typ="safe").load(self.admin_kubeconfig)["clusters"][0]["cluster"]["server"]
        self.tls = tls = ssl.create_default_context(cafile=folder / "pki/ca.crt")
        tls.load_cert_chain(folder / "pki/admin.crt", folder / "pki/admin.key")
        self.http = httpx.Client(base_url=f"{self.server}/api/v1/", verify=tls, trust_env=False, timeout=30)
        self.kubectl("apply", "-f", RBAC)
        # The same role in `default`, where jobs run if the configuration names no namespace.
        (binding,) = (part for part in YAML(typ="safe").load_all(RBAC) if part["kind"] == "RoleBinding")
        binding["metadata"]["namespace"] = "default"
        self.kubectl("apply", "-f", "-", stdin=json.dumps(binding))
        eventually(lambda: self.http.get(f"namespaces/{NAMESPACE}/serviceaccounts/default").is_success)
        self.kubeconfig = self.write_kubeconfig(folder / "kubeconfig.fairgpu")

    def kubectl(self, *words, stdin=None):
        command = [KUBECTL, "--kubeconfig", self.admin_kubeconfig, "--cache-dir", self.folder / "cache", *words]
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def call(self, method, path, body=None):
        """A request under /api/v1. PATCH is a merge patch."""
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        response = self.http.request(method, path, json=body, headers=headers)
        assert response.is_success, response.text
        return response.json()

    def write_kubeconfig(self, path, account="fairgpu", server=None):
        asked = {"spec": {"expirationSeconds": 86400}}
        token = self.call("POST", f"namespaces/fairgpu/serviceaccounts/{account}/token", asked)["status"]["token"]
        cluster = {"server": server or self.server, "certificate-authority": str(self.folder / "pki/ca.crt")}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": account}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": account, "user": {"token": token}}],
        }
        path.write_text(json.dumps(config))
        return path

    def govern(self, *namespaces):
        """Make these namespaces, and give the server the rights of deploy/govern.yaml in them."""
        parts = list(YAML(typ="safe").load_all(RBAC.with_name("govern.yaml")))
        for name in namespaces:
            binding = parts[1] | {"kind": "RoleBinding", "metadata": {"name": "fairgpu-govern", "namespace": name}}
            parts.append({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
            parts.append(binding | {"roleRef": binding["roleRef"] | {"name": "fairgpu-govern"}})
        self.kubectl("apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": parts}))
        for name in namespaces:
            eventually(lambda name=name: self.http.get(f"namespaces/{name}/serviceaccounts/default").is_success)

    @contextmanager
    def enforcing(self, kind, spec):
        """A quota or a LimitRange that bars a pod without amounts. Admission reads a cache, which may be 30 s old."""
        path = f"namespaces/{NAMESPACE}"
        pod = {"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "main", "image": IMAGE}]}}

        def probe():
            return self.http.post(f"{path}/pods", params={"dryRun": "All"}, json=pod)

        self.call("POST", f"{path}/{kind}", {"metadata": {"name": "rule"}, "spec": spec})
        try:
            eventually(lambda: probe().status_code == 403, timeout=60)
            yield
        finally:
            self.call("DELETE", f"{path}/{kind}/rule")
            eventually(lambda: probe().is_success, timeout=60)

    def pods(self):
        return self.call("GET", "pods")["items"]

    def add_node(self, name, gpus=8, labels=None):
        """A node with no kubelet. Pods can be bound to it but never run. It is Ready until `set_ready` says not."""
        room = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": str(gpus)}
        status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
        self.call("POST", "nodes", {"metadata": {"name": name, "labels": labels or {}}, "status": status})
        self.call("PATCH", f"nodes/{name}", {"spec": {"taints": None}})  # every new node is tainted not-ready

    def set_ready(self, name, ready):
        conditions = [{"type": "Ready", "status": "True" if ready else "Unknown"}]
        self.call("PATCH", f"nodes/{name}/status", {"status": {"conditions": conditions}})

    def reset(self):
        """Remove every pod and added node, and any cordon or taint."""
        for node in self.call("GET", "nodes")["items"]:
            name = node["metadata"]["name"]
            if name not in NODES:
                self.call("DELETE", f"nodes/{name}")
            elif node["spec"].get("unschedulable") or node["spec"].get("taints"):
                self.call("PATCH", f"nodes/{name}", {"spec": {"unschedulable": None, "taints": None}})
        eventually(self._remove_pods, timeout=60)

    def _remove_pods(self):
        pods = self.pods()
        for pod in pods:
            metadata = pod["metadata"]
            path = f"namespaces/{metadata['namespace']}/pods/{metadata['name']}"
            grace = 1 if pod["spec"].get("nodeName") in NODES else 0  # a kubelet must confirm that the GPUs are free
            if metadata.get("finalizers"):
                headers = {"Content-Type": "application/merge-patch+json"}
                self.http.patch(path, json={"metadata": {"finalizers": None}}, headers=headers)
            if metadata.get("deletionGracePeriodSeconds") != grace:
                self.http.delete(path, params={"gracePeriodSeconds": grace})
        return not pods


@pytest.hookimpl(tryfirst=True)  # before xdist reads the marks
def pytest_collection_modifyitems(items):
    for item in items:
        # A test that asks for the fixture only once it runs must carry the mark itself.
        if "kubernetes" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("kubernetes"))


@pytest.fixture(scope="session")
def kubernetes_session():
    if given := os.environ.get("FAIRGPU_TEST_CLUSTER"):
        yield Kubernetes(Path(given))
        return
    check = subprocess.run([SCRIPT, "check"], capture_output=True, text=True)
    if check.returncode:
        lacking(check.stderr.strip())
    folder = Path(tempfile.mkdtemp(prefix="fairgpu-k8s-"))
    # This waits for its input to close, so the cluster goes even if pytest is killed.
    janitor = ["sh", "-c", 'read -r _; exec "$0" down "$1"', SCRIPT, folder]
    with subprocess.Popen(janitor, stdin=subprocess.PIPE, start_new_session=True):
        up = subprocess.run([SCRIPT, "up", folder, str(len(NODES))], capture_output=True, text=True)
        if up.returncode:
            kept = shutil.copytree(folder / "log", f"{folder}-log")
            pytest.fail(f"{up.stderr}The logs are kept in {kept}.")
        yield Kubernetes(folder)


@pytest.fixture
def kubernetes(kubernetes_session):
    yield kubernetes_session
    kubernetes_session.reset()
