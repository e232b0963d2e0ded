"""A server on nodes that a cloud has labelled, and whose GPUs other people's pods hold."""

import json
from contextlib import closing
from urllib.request import Request, urlopen

from fairgpu.executors.kubernetes.access import default_model, find_cluster
from tests.support.cluster import IMAGE, NAMESPACE
from tests.support.server import Server
from tests.support.waiting import eventually

MODEL = "cloud.google.com/gke-accelerator"


def test_pods_that_bypass_us_show_by_namespace_and_a_stored_pool_keeps_its_name(kubernetes, tmp_path):
    kubernetes.add_node("old", labels={"lab": "yes"})
    container = {"name": "main", "image": IMAGE, "resources": {"limits": {"nvidia.com/gpu": "3"}}}
    pod = {"metadata": {"name": "merger-plans"}, "spec": {"nodeName": "old", "containers": [container]}}
    kubernetes.call("POST", "namespaces/default/pods", pod)
    config = json.dumps({"kubernetes": {"namespace": NAMESPACE, "node_selector": {"lab": "yes"}}})
    with closing(Server(tmp_path, config, ("--kubeconfig", kubernetes.kubeconfig, "--port", "0"))) as server:
        client = server.start().client()
        assert client.nodes()[0]["taken_gpus_by_namespace"] == {"default": 3}
        eventually(lambda: client.report()["taken_gpu_hours_by_namespace"])

        def page(path):
            with urlopen(Request(server.url + path, headers={"Authorization": f"Bearer {token}"})) as response:
                return response.read().decode()

        token = client.create_token(user="bo")["token"]
        for text, words in [
            (server.cli("node", "list").stdout, "3 GPUs held outside fairgpu by namespace default"),
            (server.cli("report").stdout, "GPU-HOURS OUTSIDE FAIRGPU default"),
            (page("/"), "Whose pods bypass fairgpu?"),
            (page("/nodes"), "Namespace <bdi>default</bdi> holds 3 GPUs"),
        ]:
            assert words in " ".join(text.split()) and "merger" not in text

        server.kill()
        kubernetes.call("PATCH", "nodes/old", {"metadata": {"labels": {MODEL: "l4"}}})
        for name, model in [("same", "l4"), ("other", "h100")]:
            kubernetes.add_node(name, labels={"lab": "yes", MODEL: model})
        pools = {node["name"]: node["pool"] for node in server.start().client().nodes()}
        assert pools == {"old": "default", "same": "default", "other": "h100"}
    endpoint = find_cluster(kubernetes.kubeconfig)
    assert default_model(endpoint, {"old": "default", "other": "default"}) is None
    assert default_model(endpoint, {"old": "default", "same": "l4"}) is None
