import json

import pytest

from tests.support.cluster import IMAGE, NAMESPACE
from tests.support.ports import reserved_port
from tests.support.server import Server


@pytest.fixture
def join(kubernetes, postgres, tmp_path):
    """Starts another server as deploy/ would: its own state folder, the same database and logs, least privilege."""
    url, servers = postgres.new_database(), []
    (tmp_path / "checkpoints").mkdir()
    checkpoints = {"name": "checkpoints", "hostPath": {"path": str(tmp_path / "checkpoints")}}

    def start(until="ready", volumes=(), container=None, budgets=None, **more):
        template = {"spec": {"volumes": [checkpoints, *volumes], "containers": [container] if container else []}}
        (tmp_path / "pod.yaml").write_text(json.dumps(template))
        settings = {"namespace": NAMESPACE, "image": IMAGE, "pod_template": "../pod.yaml", "log_dir": "../logs"}
        options = ("--kubeconfig", kubernetes.kubeconfig, "--port", str(reserved_port()))
        config = {"kubernetes": settings | more} | ({"budgets": budgets} if budgets else {})
        servers.append(Server(tmp_path / f"server{len(servers)}", json.dumps(config), options))
        servers[-1].env["FAIRGPU_DATABASE"] = url
        return servers[-1].start(f"event={until}")

    yield start
    for server in servers:
        server.kill()
    for server in servers:
        assert "Traceback" not in server.log
