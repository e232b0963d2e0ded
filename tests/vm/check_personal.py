"""deploy/systemd/fairgpu-personal.service under a real systemd."""

import time

import pytest

from tests.vm.lab import GREEDY, OWN, TRAINER, User


@pytest.fixture(scope="module")
def bob(lab):
    bob = User(lab, "bob", "/home/bob/.local/state/fairgpu")
    bob.log_in()
    bob.run("""
        install -D -m 644 /share/systemd/fairgpu-personal.service ~/.config/systemd/user/fairgpu.service
        mkdir -p ~/.local/bin; ln -s /opt/fairgpu/bin/fairgpu ~/.local/bin/
        systemctl --user enable --now fairgpu; sync
    """)
    bob.await_server()
    return bob


def test_doctor_says_what_is_confined(bob):
    found = bob.doctor()
    assert found["confinement"]["message"].startswith("Each job is held to its memory, CPU, tasks. Not confined: GPUs")
    assert [found[check]["status"] for check in ("systemd", "logout")] == ["ok", "ok"]


def test_gpus_keep_their_numbers_and_memory_has_no_limit_unless_one_is_asked_for(bob):
    bob.submit("sleep 1d", "--gpus 2")
    _, log = bob.finish(bob.submit(f"echo $CUDA_VISIBLE_DEVICES; cat {OWN}/{{memory.max,cpu.weight,pids.max}}"))
    bob.cancel_all()
    assert log.split() == ["2", "max", "2500", "4096"]
    job, _ = bob.finish(bob.submit(f"{GREEDY}; true", "--memory 100M"))
    assert job["state"] == "failed" and "Out of memory" in job["attempts"][0]["message"]


def test_a_job_outlives_a_restart_and_a_logout(bob):
    job = bob.submit("echo kept > /dev/shm/batch; echo ready; until [ -e go ]; do sleep 0.3; done; cat /dev/shm/batch")
    bob.printed(job, "ready")
    bob.run("systemctl --user restart fairgpu")
    bob.log_out()
    time.sleep(15)  # logind waits ten seconds before it stops a user's systemd.
    bob.run("touch go")
    bob.await_server()
    job, log = bob.finish(job)
    assert (job["state"], len(job["attempts"]), log.split()) == ("succeeded", 1, ["ready", "kept"])


def test_a_reboot_gives_one_notice_and_a_power_cut_requeues_too(lab, bob):
    job = bob.submit(TRAINER, "", "python3")
    bob.printed(job, "attempt 1")
    for attempt, stop in ((2, lab.shut_down), (3, lab.cut_power)):
        stop()
        lab.boot()
        bob.await_server()
        bob.printed(job, f"attempt {attempt}")
    *notes, _ = bob.run(f"cat notes.{job}").splitlines()  # A user's systemd cannot hold back the unmounting of /data.
    assert notes == ["signal", "notice True", "/scratch True"]
