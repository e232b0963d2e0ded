import os
import sys

import pytest

from tests.support.postgres import PostgresServer
from tests.support.receiver import receiver
from tests.support.server import Server
from tests.support.terminal import Terminal


@pytest.fixture
def serve(tmp_path):
    """Starts real servers: serve(config_text, options)."""
    servers = []

    def start(*args, **kwargs):
        servers.append(Server(tmp_path / f"server{len(servers)}", *args, **kwargs))
        return servers[-1].start()

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def server(serve):
    """Eight fake GPUs and the default budget."""
    return serve()


@pytest.fixture(scope="session")
def postgres():
    server = PostgresServer()
    yield server
    server.close()


@pytest.fixture(params=["sqlite", "postgres"])
def empty_database(request, tmp_path):
    """The engines of one of each kind, as `Store` takes them."""
    from fairgpu.store import sqlite
    from fairgpu.store.postgres import Postgres

    if request.param == "postgres":
        return Postgres(request.getfixturevalue("postgres").new_database()).engines("test")
    return sqlite.engines(tmp_path / "fairgpu.db")


@pytest.fixture
def hook():
    """A webhook that keeps what it is sent."""
    with receiver() as server:
        yield server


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
