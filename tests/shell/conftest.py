from contextlib import closing

import pytest

from tests.support.server import Server
from tests.support.waiting import eventually


@pytest.fixture(scope="session")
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
