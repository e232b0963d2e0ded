"""A supervisor's sign of life, its part in a shutdown, and how it waits for a slow reader."""

from fairgpu.executors.local import launching
from fairgpu.executors.local.supervision import records
from tests.executors.test_local import IDLE, folder
from tests.support.waiting import eventually

PATCHED = """
import os, runpy, sys, time
sys.path.append("{program.parent}")
from supervision import heartbeat, output
{patch}
runpy.run_path("{program}", run_name="__main__")
"""


def patch_supervisors(local, work, monkeypatch, patch):
    (work / "patched.py").write_text(PATCHED.format(program=launching.PROGRAM, patch=patch))
    monkeypatch.setattr(launching, "PROGRAM", work / "patched.py")
    local.reopen()


def test_a_supervisor_keeps_saying_when_it_was_last_alive(local, home, work, monkeypatch):
    patch_supervisors(local, work, monkeypatch, "heartbeat.EVERY = 0.02")
    attempt = folder(home, launch := local.ready(IDLE))
    local.running(launch)
    claim, now = records.read(attempt / records.CLAIM), records.uptime()
    eventually(lambda: float(records.last_alive(attempt).split()[1]) > now)
    assert records.read(attempt / records.CLAIM) | {"alive": ""} == claim | {"alive": ""}
    assert records.last_alive(work) is None


def test_a_sync_that_hangs_does_not_hold_up_the_job(local, work, monkeypatch):
    hang = f"os.fdatasync = lambda fd: (os.mkdir('{work}/hanging'), time.sleep(600))"
    patch_supervisors(local, work, monkeypatch, f"heartbeat.EVERY = 0.02; {hang}")
    assert local.output("until [ -e hanging ]; do sleep 0.02; done; seq 100000").endswith("\n100000\n")
