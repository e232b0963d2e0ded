import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.server import Server

CONFIG = "budgets: {default: {share: 1}}\nsign_in: {admins: [admin]}"


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """Starts servers as stand_in.py describes: capped(python_that_changes_limits)."""

    def start(changes="", config=CONFIG, options=()):
        program = [sys.executable, str(Path(__file__).with_name("stand_in.py"))]
        server = Server(
            tmp_path_factory.mktemp("limits"), config, ("--fake-gpus", "8", "--port", "0", *options), program
        )
        server.env |= {"FAIRGPU_TEST_SET": changes, "MALLOC_ARENA_MAX": "1"}  # or each thread reserves 64 MiB
        stack.callback(lambda: server.process and server.kill())
        assert "this server runs nothing" in server.start().log
        return server

    with ExitStack() as stack:
        yield start
