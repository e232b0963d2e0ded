"""Real servers on a real PostgreSQL: a standby, a leader that dies or freezes, and a database that goes away."""

import os
import re
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPException
from itertools import count, cycle

import psycopg
import pytest

from fairgpu import Client, Unavailable
from fairgpu.controller import attempts
from fairgpu.state import clock
from fairgpu.store import lease
from fairgpu.store.store import ClockMark
from fairgpu.units import DAY, HOUR, SECOND
from tests.support.ports import reserved_port
from tests.support.server import FAIRGPU, Server
from tests.support.waiting import eventually

# A busy machine must not cost a leader its lease, so the term is short only between SIGUSR1 and SIGUSR2.
PROGRAM = """
import signal
from fairgpu.cli import main
from fairgpu.store import lease
lease.TERM, lease.RENEW_EVERY, lease.LAST_CHANCE = 600, 0.1, {last_chance}
signal.signal(signal.SIGUSR1, lambda *_: setattr(lease, "TERM", 2))
signal.signal(signal.SIGUSR2, lambda *_: setattr(lease, "TERM", 600))
main()
"""
HOLD = "echo >> held; until [ -e go ]; do sleep 0.05; done; exit 3"


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def join(url, tmp_path):
    """Starts another server of the database, by default in the first one's state folder."""
    servers = []

    def start(until, *options, home="home", last_chance=30):
        program = [sys.executable, "-c", PROGRAM.format(last_chance=last_chance)]
        options = ("--fake-gpus", "2", "--port", str(reserved_port()), *options)
        servers.append(Server(tmp_path / f"server{len(servers)}", None, options, program, tmp_path / home))
        servers[-1].env["FAIRGPU_DATABASE"] = url
        return servers[-1].start(f"event={until}")

    yield start
    (tmp_path / "go").touch()
    for server in servers:
        server.kill()
        assert "hunter3" not in server.log and "Traceback" not in server.log


def status(server, path):
    return server.http("GET", path, token="")[0]


def hold_a_gpu(server, folder):
    client = server.client()
    job = client.submit(["sh", "-c", HOLD], cwd=folder)["id"]
    eventually(lambda: client.job(job)["state"] == "running")
    return job


def shorten_lease(server, postgres, url):
    """The second short renewal shows that the server has heard the answer to the first."""
    server.process.send_signal(signal.SIGUSR1)
    ends, short = set(), "SELECT expires FROM lease WHERE expires < now() + interval '1 minute'"
    eventually(lambda: ends.update(postgres.sql(short, url)) or len(ends) > 1)


@contextmanager
def submitting(servers, token, folder):
    """A stream of jobs, each sent to one server after another until it has an id. Yields the ids by key."""
    acknowledged, done = {}, threading.Event()

    def stream(name):
        for key in (f"{name}{number}" for number in count()):
            body = {"command": ["sh", "-c", f"echo {key} >> started"], "cwd": str(folder)}
            for server in cycle(servers):
                with suppress(Unavailable, OSError, HTTPException):
                    code, job = server.http("POST", "/v1/jobs", body, token, {"Idempotency-Key": key}, timeout=1)
                    assert code in (201, 503), job
                    if code == 201:
                        acknowledged[key] = job["id"]
                        break
                if not any(server.process.poll() is None for server in servers):
                    return
                time.sleep(0.05)
            if done.wait(0.05):
                return

    pool = ThreadPoolExecutor()
    streams = [pool.submit(stream, name) for name in "ab"]
    try:
        yield acknowledged
    finally:
        done.set()
        pool.shutdown(wait=False)
    for each in streams:
        each.result(60)


@contextmanager
def frozen_inside_a_commit(server, postgres, url):
    """Hold the server up at its next commit, stop it, and let the database give it the lock."""
    with psycopg.connect(url) as obstacle:
        obstacle.execute("SELECT FROM server FOR UPDATE")
        eventually(lambda: postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        shorten_lease(server, postgres, url)
        server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_a_standby_takes_over_under_load_and_nothing_is_lost_or_started_twice(join, postgres, url, tmp_path, fate):
    leader, standby = join("ready"), join("standby", last_chance=2 if fate == "frozen" else 30)
    assert [status(standby, path) for path in ("/healthz", "/readyz", "/v1/jobs")] == [200, 503, 503]
    assert b"<p>This server is a standby" in standby.http("GET", "/queue", token="")[1]
    assert "standby" in standby.http("POST", "/v1/jobs", {}, token="")[1]["error"]
    token, held = leader.client().create_token()["token"], hold_a_gpu(leader, tmp_path)

    def more_are_acknowledged():
        before = len(acknowledged)
        eventually(lambda: len(acknowledged) > before + 5, timeout=60)

    with submitting([leader, standby], token, tmp_path) as acknowledged:
        more_are_acknowledged()
        if fate == "killed":
            leader.kill()
            more_are_acknowledged()
        else:
            with socket.create_connection(("127.0.0.1", int(leader.url.rpartition(":")[2]))) as reader:
                with frozen_inside_a_commit(leader, postgres, url):
                    more_are_acknowledged()
                    reader.sendall(f"GET /v1/nodes HTTP/1.1\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
                with suppress(ConnectionError):
                    assert reader.recv(12) in (b"HTTP/1.1 503", b"")
            assert leader.process.wait(60) == 1
            assert "Error: another server has taken over" in leader.log
        more_are_acknowledged()

    assert status(standby, "/readyz") == 200
    client = standby.client()  # through the socket, which the old leader must have left alone
    (tmp_path / "go").touch()
    eventually(lambda: not client.jobs(live=True), timeout=60)
    jobs = {job["id"]: job for job in client.jobs()}
    assert sorted(jobs) == sorted([held, *acknowledged.values()])
    assert sorted((tmp_path / "started").read_text().split()) == sorted(acknowledged)
    assert (jobs[held]["exit_code"], (tmp_path / "held").read_text()) == (3, "\n")
    assert {len(job["attempts"]) for job in jobs.values()} == {1}
    times = [at for (at,) in postgres.sql("SELECT at FROM events ORDER BY id", url)]
    assert times == sorted(times)


def test_an_outage_of_the_database_changes_no_leader_and_loses_no_exit_status(join, postgres, url, tmp_path):
    leader, standby = join("ready", "--database", f"{url}?connect_timeout=2", last_chance=2), join("standby")
    client, held = leader.client(), hold_a_gpu(leader, tmp_path)

    def is_out_of_touch():
        eventually(lambda: status(leader, "/readyz") == 503)
        assert status(leader, "/healthz") == status(standby, "/healthz") == 200
        with pytest.raises(Unavailable, match="lost touch"):
            client.nodes()

    shorten_lease(leader, postgres, url)
    with postgres.frozen():
        is_out_of_touch()
        eventually(lambda: "cannot renew" in leader.log)  # so it is not stuck in a call
    eventually(lambda: status(leader, "/readyz") == 200)

    with ThreadPoolExecutor() as pool:
        postgres.stop()
        try:
            (tmp_path / "go").touch()
            submitted = pool.submit(client.submit, ["true"])
            is_out_of_touch()
            leader.process.send_signal(signal.SIGUSR2)
        finally:
            postgres.start()
    assert client.wait(submitted.result()["id"], timeout=60)["state"] == "succeeded"
    assert client.wait(held, timeout=60)["exit_code"] == 3
    assert (status(leader, "/readyz"), status(standby, "/readyz"), standby.stop()) == (200, 503, 0)


def test_nobody_waits_out_the_lease_of_a_dead_server_on_the_same_machine(join):
    leader, standby = join("ready"), join("standby")
    leader.kill()
    eventually(lambda: "event=ready" in standby.log)


@pytest.mark.parametrize("change", [None, "alive", "elsewhere"])
def test_a_pid_counts_as_gone_only_where_it_can_be_seen(monkeypatch, change):
    pid = os.getpid() if change == "alive" else 2**22 + 1
    holder = f"process {pid} on host ({lease._pid_space()}-1a2b)"
    if change == "elsewhere":
        monkeypatch.setattr(socket, "gethostname", lambda: "another")
    assert lease._is_gone(holder) == (change is None)


def test_a_clean_stop_hands_over_but_running_jobs_only_to_their_own_state_folder(join, tmp_path, monkeypatch):
    leader, second = join("ready"), join("standby", home="other")
    with pytest.raises(Unavailable, match="standby"):
        second.client().jobs()
    assert leader.stop() == 0
    eventually(lambda: "event=ready" in second.log)

    held = hold_a_gpu(second, tmp_path)
    leader.start("event=standby")
    client = second.client()
    assert client.job(held) and client.is_beside_server() and second.stop() == 0
    monkeypatch.setattr("fairgpu.client.client.RESUBMIT_FOR", 0)
    for message in ("may have been queued", "one that is running.$"):  # only the first had a connection to go out on
        with pytest.raises(Unavailable, match=message):
            client.submit(["true"])
    assert leader.process.wait(60) == 1
    assert f"1 job running in the state folder {second.home}" in leader.log and "--abandon" in leader.log
    assert (tmp_path / "held").read_text() == "\n"

    (tmp_path / "go").touch()
    job = join("ready", "--abandon").client().wait(held, timeout=60)
    assert [attempt["outcome"] for attempt in job["attempts"]] == ["lost", "failed"]


def test_a_lab_moves_from_sqlite_to_postgresql_while_a_job_runs(server, postgres, url, tmp_path):
    token, held = server.client().create_token()["token"], hold_a_gpu(server, tmp_path)
    try:
        intruder = server.cli("serve", *server.options, "--database", postgres.new_database())
        assert intruder.returncode == 1 and "already running" in intruder.stderr
        server.stop()
        cluster = server.cli("serve", "--kubeconfig", os.devnull)
        assert cluster.returncode == 1 and "a server in the Kubernetes namespace default cannot" in cluster.stderr
        assert "Copied 1 job" in server.cli("db", "copy", server.home / "fairgpu.db", url).stdout
        server.options += ["--database", url.replace("postgresql:", "postgres:"), "--port", "0"]
        server.start()
    finally:
        (tmp_path / "go").touch()
    client = Client(server.url, token)
    assert (client.wait(held, timeout=60)["exit_code"], (tmp_path / "held").read_text()) == (3, "\n")
    assert client.submit(["true"])["id"] == held + 1


def test_a_database_that_cannot_be_used_is_explained_without_its_password(url, tmp_path):
    def refusal(database, program=FAIRGPU):
        result = Server(tmp_path, program=program).cli("serve", "--fake-gpus", "1", "--database", database)
        assert "hunter3" not in result.stderr and "Traceback" not in result.stderr
        return f"{result.returncode} {result.stderr}"

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert re.match("1 .*Connection refused", refusal(f"postgres://a:hunter3@127.0.0.1:{closed.getsockname()[1]}"))
    assert re.match("2 .*is empty", refusal(""))
    no_driver = [
        sys.executable,
        "-c",
        "import sys; sys.modules['psycopg'] = None; from fairgpu.__main__ import main; main()",
    ]
    assert re.match(r"2 .*\.\[postgres]", refusal(url, no_driver))
    assert not (tmp_path / "home").exists()


def test_a_controller_whose_lease_has_lapsed_neither_answers_nor_instructs(rig):
    def lapsed():
        raise Unavailable("lost touch")

    job = rig.submit()
    calls, rig.store.must_lead = rig.executor.calls, lapsed
    for act in (rig.submit, lambda: rig.job(job), lambda: attempts.resync(rig.controller.lab.jobs, rig.executor)):
        with pytest.raises(Unavailable, match="lost touch"):
            act()
    rig.wait(2 * SECOND)
    assert rig.executor.calls == calls
    rig.store.must_lead = lambda: None
    assert (rig.job(job)["state"], rig.submit()) == ("running", job + 1)


@pytest.mark.parametrize("skew", [-DAY, DAY])
def test_time_follows_the_database_and_not_the_host_that_takes_over(monkeypatch, skew):
    database = time.time_ns() // 1_000_000
    monkeypatch.setattr(time, "time_ns", lambda: (database + skew) * 1_000_000)
    for last in (database - HOUR, database + HOUR):
        now = clock.Clock(ClockMark(last, "another host", 0), database).now()
        assert max(last, database) <= now < max(last, database) + HOUR
