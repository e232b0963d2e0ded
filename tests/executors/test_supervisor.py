"""A supervisor's sign of life, its part in a shutdown, and how it waits for a slow reader."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from fairgpu.executors.local import launcher_client
from fairgpu.executors.local.supervision import log_writer, records
from fairgpu.executors.logs import has_gap
from tests.executors.test_local import IDLE, folder, pids, supervisor
from tests.support.processes import is_alive
from tests.support.waiting import eventually

PATCHED = """
import os, runpy, sys, time
sys.path.append("{program.parent}")
from supervision import attempt_folder, log_writer, shutdown
{patch}
runpy.run_path("{program}", run_name="__main__")
"""
TRAINER = """
import os, signal, sys, time
def hear(*_):
    os.write(1, b"heard\\n")
    {then}
signal.signal(signal.SIGTERM, hear)
time.sleep(0.2)
print(f"pid={{os.getpid()}}\\nparent={{os.getppid()}}")
while not os.path.exists("enough"):
    time.sleep(0.02)
"""
AS_SYSTEMD = """
import os, sys, time
open("/proc/self/comm", "w").write("systemd")
for pid in sys.argv[1:]:
    os.kill(int(pid), 15)
sys.stdin.read()
"""
PATIENT = "shutdown.WAIT_IF_KILLED = shutdown.WAIT_IF_HANDLED = 600"
FLOOD = f"head -c {2 * log_writer.LIMIT} /dev/zero"


def patch_supervisors(local, work, monkeypatch, patch):
    (work / "patched.py").write_text(PATCHED.format(program=launcher_client.PROGRAM, patch=patch))
    monkeypatch.setattr(launcher_client, "PROGRAM", work / "patched.py")
    local.reopen()


def test_a_supervisor_keeps_saying_when_it_was_last_alive(local, home, work, monkeypatch):
    patch_supervisors(local, work, monkeypatch, "attempt_folder.HEARTBEAT_EVERY = 0.02")
    attempt = folder(home, launch := local.ready(IDLE))
    local.running(launch)
    claim, now = records.read(attempt / records.CLAIM), records.uptime()
    eventually(lambda: float(records.last_alive(attempt).split()[1]) > now)
    assert records.read(attempt / records.CLAIM) | {"alive": ""} == claim | {"alive": ""}
    assert records.last_alive(work) is None


def test_a_sync_that_hangs_does_not_hold_up_the_job(local, work, monkeypatch):
    hang = f"os.fdatasync = lambda fd: (os.mkdir('{work}/hanging'), time.sleep(600))"
    patch_supervisors(local, work, monkeypatch, f"attempt_folder.HEARTBEAT_EVERY = 0.02; {hang}")
    assert local.output("until [ -e hanging ]; do sleep 0.02; done; seq 100000").endswith("\n100000\n")


def start_trainer(local, then):
    launch = local.start(command=(sys.executable, "-c", TRAINER.format(then=then)), grace=30)
    return launch, supervisor(local, launch), pids(local, launch, 1)[0]


@pytest.mark.parametrize("then", ["sys.exit(0)", "sys.exit(1)", "os.execlp('sh', 'sh', '-c', 'kill $$')"])
def test_a_job_that_a_shutdown_ends_before_its_supervisor_has_no_status(local, work, monkeypatch, then):
    patch_supervisors(local, work, monkeypatch, PATIENT)
    launch, parent, trainer = start_trainer(local, then)
    os.kill(trainer, signal.SIGTERM)
    eventually(lambda: not is_alive(trainer))
    os.kill(parent, signal.SIGTERM)
    assert local.ended(launch).exit_code is None


def test_without_a_shutdown_sigterm_leaves_a_job_its_own_status(local):
    launch, _, trainer = start_trainer(local, "sys.exit(3)")
    os.kill(trainer, signal.SIGTERM)
    assert local.ended(launch).exit_code == 3


def test_the_end_of_a_job_that_sigterm_cannot_have_ended_does_not_wait(local, work, monkeypatch):
    patch_supervisors(local, work, monkeypatch, PATIENT)
    assert local.ended(local.start("sleep 0.1; exit 1")).exit_code == 1


@pytest.mark.parametrize("scope", [True, False], ids=["in a scope", "with all other processes"])
def test_a_job_hears_a_shutdown_once(local, work, scope):
    launch, parent, trainer = start_trainer(local, "pass")
    told = [] if scope else [str(trainer), str(parent)]
    with subprocess.Popen([sys.executable, "-c", AS_SYSTEMD, *told], stdin=subprocess.PIPE):
        for pid in (trainer, parent) * scope:
            os.kill(pid, signal.SIGURG)
        local.printed(launch, "heard")
        time.sleep(5 * launch.notice_pause)
    (work / "enough").touch()
    assert local.ended(launch).exit_code is None
    assert local.log(launch).count("heard") == 1


def held_back(local, script, **changes):
    launch = local.start(f"until [ -e go ]; do sleep 0.02; done; {script}", **changes)
    local.running(launch)
    local.executor.interactive.hold_log(launch.id, 0)
    Path(launch.payload.cwd, "go").touch()
    eventually(lambda: local.executor.read_log(launch.id, 0, 0, 0).end >= log_writer.LEAD)
    return launch


def test_a_job_waits_for_the_reader_of_its_log(local, work, monkeypatch):
    patch_supervisors(local, work, monkeypatch, "log_writer.FIRST_LEASE = 0")
    launch, offset = held_back(local, FLOOD), 0
    while offset < 2 * log_writer.LIMIT:
        chunk = local.executor.read_log(launch.id, 0, offset, 1 << 20)
        assert not has_gap(chunk, offset)
        assert chunk.end <= offset + log_writer.LEAD + (1 << 20)
        local.executor.interactive.hold_log(launch.id, offset := chunk.next_offset)
    assert local.ended(launch).exit_code == 0


def test_a_reader_that_vanishes_holds_a_job_back_only_for_a_while(local, work, monkeypatch):
    patch_supervisors(local, work, monkeypatch, "log_writer.FIRST_LEASE, log_writer.LEASE = 0, 0.3")
    assert local.ended(held_back(local, FLOOD)).exit_code == 0


def test_a_job_that_is_held_back_can_save_and_its_reader_misses_nothing(local, work, monkeypatch):
    patch_supervisors(local, work, monkeypatch, "log_writer.LEASE = 600")
    save = "trap 'head -c 5000000 /dev/zero; echo saved; exit' TERM"
    # A command that begins as the shell is signalled gets no signal, and the trap waits for it. So each is short.
    launch = held_back(local, f"{save}; head -c {log_writer.LEAD + 5_000_000} /dev/zero; {IDLE}")
    assert local.stopped(launch).message is None
    assert local.log(launch).endswith("saved\n")
    assert "dropped" not in local.log(launch)
