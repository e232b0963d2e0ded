"""SQLite fails under a running server. test_kills.py and server/test_failover.py take PostgreSQL away."""

import resource
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from tests.chaos.scene import scene
from tests.support.waiting import eventually


@contextmanager
def locked(server):
    with closing(sqlite3.connect(server.home / "fairgpu.db", timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def failing_to_write(server):
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    size = (server.home / "fairgpu.db-wal").stat().st_size
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, limits[1]))
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(("outage", "complaint"), [(locked, "database is locked"), (failing_to_write, "I/O error")])
def test_a_job_ends_and_a_submission_waits_while_sqlite_is_locked_or_fails_to_write(tmp_path, outage, complaint):
    with scene(tmp_path) as it, ThreadPoolExecutor() as pool:
        with outage(it.server):
            it.end_a_job()
            submitted = pool.submit(it.load.submit)
            eventually(lambda: complaint in it.server.log, timeout=60)
            assert it.server.http("GET", "/healthz")[0] == 200
            assert not submitted.done()
        submitted.result()
        it.recovers()
