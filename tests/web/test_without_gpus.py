"""A pool whose nodes have no GPUs, as a Slurm partition may."""

import sys
from contextlib import closing

from tests.support.server import Server
from tests.support.waiting import eventually

# `serve` refuses a machine without GPUs, so this one loses them after that check.
WITHOUT_GPUS = """
import dataclasses, runpy
from fairgpu.server import sites
managing = sites.managing
sites.managing = lambda *arguments: dataclasses.replace(managing(*arguments), gpus=())
runpy.run_module("fairgpu", run_name="__main__")
"""


def test_every_page_and_report_copes(tmp_path):
    (program := tmp_path / "without_gpus.py").write_text(WITHOUT_GPUS)
    options = ("--fake-gpus", "1", "--port", "0")
    with closing(Server(tmp_path, options=options, program=[sys.executable, str(program)])) as server:
        client = server.start().client()
        (node,) = client.nodes()
        assert node["gpus"] == 0
        client.wait(client.submit(["true"], gpus=0)["id"], timeout=60)
        running, queued = (client.submit(["sleep", "600"], gpus=0, cpus=node["cpus"])["id"] for _ in range(2))
        eventually(lambda: client.job(running)["state"] == "running")
        assert client.why(queued)["reason"] == "too few CPUs are free"
        token = client.create_token()["token"]
        pages = ["", "nodes", "queue", "budgets", "budgets.csv", f"jobs/{running}", f"jobs/{queued}"]
        for path in [*pages, "metrics", "v1/report", "v1/budgets"]:
            assert server.http("GET", f"/{path}", token=token)[0] == 200, (path, server.log)
        done = server.cli("report")
        assert done.returncode == 0, done.stderr
