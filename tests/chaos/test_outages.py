"""The database goes away under a running server, and comes back."""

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


@contextmanager
def killed(postgres):
    postgres.kill()
    try:
        yield
    finally:
        postgres.start()


def live_through(it, outage, complaint):
    """A job ends during the outage, and another is submitted, by a client that waits it out."""
    with ThreadPoolExecutor() as pool:
        seen = len(it.server.log)
        with outage:
            it.end_a_job()
            submitted = pool.submit(it.load.submit)
            eventually(lambda: complaint in it.server.log[seen:], timeout=60)
            assert it.server.http("GET", "/healthz")[0] == 200
            assert not submitted.done()
        submitted.result()
    it.recovers()


@pytest.mark.parametrize(("outage", "complaint"), [(locked, "database is locked"), (failing_to_write, "I/O error")])
def test_sqlite_is_locked_or_fails_to_write(tmp_path, outage, complaint):
    with scene(tmp_path) as it:
        live_through(it, outage(it.server), complaint)


def test_postgresql_is_killed(tmp_path, postgres):
    """server/test_failover.py stops and freezes it, and test_kills.py does all three under load."""
    with scene(tmp_path, postgres.new_database()) as it:
        live_through(it, killed(postgres), "cannot renew the lease")
