"""The commands against a cluster, played by the local executor with a second node and an output for rank 1."""

import sys
from contextlib import closing

import pytest

from tests.support.server import Server
from tests.support.waiting import eventually

TWO_NODES = """
import runpy
from dataclasses import replace
from fairgpu.executors.base import LogChunk, Stalled
from fairgpu.executors.local import LocalExecutor as Local

open, start, read_log = Local.open, Local.start, Local.read_log
Local.inherits_env, Local.check = False, lambda *_: None
Local.open = lambda self, report: (open(self, report), report(replace(self._node, name="other", taken=(2, 0, 0))))
Local.start = lambda self, launch: (
    self._context.report(Stalled(launch.id, "pulling the image"))
    if launch.payload.image == "slow" else start(self, launch)
)
Local.read_log = lambda self, id, rank, offset, limit: (
    LogChunk(b"one\\n"[offset:], 4, 4) if rank else read_log(self, id, rank, offset, limit)
)
runpy.run_module("fairgpu", run_name="__main__")
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("gangs"), program=[sys.executable, "-c", TWO_NODES])) as server:
        yield server.start()


def test_each_rank_has_its_own_output_and_only_named_variables(cluster):
    options = ["--nodes", 2, "--image", "torch:2", "--env", "NAMED"]
    env = cluster.env | {"NAMED": "zero", "UNNAMED": "secret"}
    ran = cluster.cli("run", *options, "/bin/sh", "-c", "echo $NAMED$UNNAMED", env=env)
    id = cluster.client().jobs()[0]["id"]
    for first in (ran, cluster.cli("logs", id)):
        assert first.stdout == "zero\n" and f"`fairgpu logs {id} --rank 1`" in first.stderr
    second = cluster.cli("logs", id, "--rank", 1)
    assert (second.stdout, second.stderr) == ("one\n", "")
    assert cluster.cli("logs", id, "--rank", 2).returncode == 2
    assert "torch:2" in cluster.cli("show", id).stdout
    assert "2 GPUs held outside fairgpu" in cluster.cli("node", "list").stdout


def test_a_slow_start_is_explained(cluster, background):
    run = background(cluster.env, "run", "--image", "slow", "true")
    eventually(lambda: "is starting: pulling the image" in run.err)
    assert "pulling the image" in cluster.cli("queue").stdout
