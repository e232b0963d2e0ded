import os
import sys
from contextlib import closing

import pytest

from tests.support.server import Server
from tests.support.terminal import Terminal
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("shell"), None, ("--fake-gpus", "2", "--port", "0"))) as server:
        yield server.start()


@pytest.fixture
def lab(shared_server):
    """A server with two GPUs and no jobs."""
    yield shared_server
    client = shared_server.client()
    for job in client.jobs(live=True):
        client.cancel(job["id"])
    eventually(lambda: not client.jobs(live=True))
    assert "Traceback" not in shared_server.log


@pytest.fixture
def terminal(tmp_path):
    """Runs a command on a new terminal, with tmp_path for its home and folder: terminal(server, *arguments, **env)."""
    opened = []

    def start(server, *arguments, **env):
        path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"  # noqa: PTH120
        usual = {"HOME": str(tmp_path), "SHELL": "/bin/bash", "TERM": "xterm", "PATH": path, "NO_COLOR": "1"}
        opened.append(Terminal({"FAIRGPU_HOME": str(server.home), **usual, **env}, tmp_path, *arguments))
        return opened[-1]

    yield start
    for each in opened:
        each.close()
