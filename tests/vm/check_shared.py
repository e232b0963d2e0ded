"""deploy/systemd/fairgpu.service under a real systemd."""

import shlex
import time
from datetime import datetime

import pytest

from tests.support.waiting import eventually
from tests.vm.lab import GREEDY, OWN, PATIENCE, TRAINER, User

MIB = 1 << 20
DEVICES = """
import errno, glob, os
def allowed(path):
    try:
        os.close(os.open(path, os.O_RDWR))
    except OSError as error:
        return error.errno != errno.EPERM
    return True
os.openpty()
paths = [*sorted(glob.glob("/dev/nvidia*")), "/dev/fuse", "/dev/uverbs0"]
print(repr(os.environ["CUDA_VISIBLE_DEVICES"]), *(path[5:] for path in paths if allowed(path)))
"""


@pytest.fixture(scope="module")
def alice(lab):
    lab.run("systemctl enable --now fairgpu")
    alice = User(lab, "alice", "/var/lib/fairgpu")
    alice.await_server()
    return alice


@pytest.fixture(autouse=True)
def empty_queue(alice):
    yield
    alice.await_server()
    alice.cancel_all()
    alice.lab.until("! systemctl list-units --all 'fairgpu-*.scope' | grep -q 'fairgpu job'")


def test_doctor_and_the_log_say_what_is_confined(lab, alice):
    found = alice.doctor()
    assert found["confinement"]["message"] == "Each job is held to its GPUs, memory, CPU, tasks."
    assert [found[check]["status"] for check in ("systemd", "logout")] == ["ok", "ok"]
    assert "event=confinement confined=GPUs,memory,CPU,tasks" in lab.run("journalctl -u fairgpu")


def test_a_job_opens_only_its_own_gpus_and_numbers_them_from_zero(alice):
    alice.submit("sleep 1d", "--gpus 2")
    for gpus, seen in (
        ("2", "'0,1' nvidia-uvm nvidia2 nvidia3"),
        ("0.5", "'0' nvidia-uvm nvidia2"),
        ("0", "'' nvidia-uvm"),
    ):
        job = alice.submit(DEVICES, f"--gpus {gpus}", "python3")
        assert alice.finish(job)[1] == f"{seen} nvidiactl fuse uverbs0"


def test_srun_divides_the_renumbered_gpus_among_its_tasks(alice):
    alice.submit("sleep 1d", "--gpus 2")
    script = """#!/bin/bash
#SBATCH --ntasks=2 --gpus-per-task=1 --output=tasks.out
echo job $CUDA_VISIBLE_DEVICES $SLURM_JOB_GPUS $(python3 devices.py) $(cat /proc/self/cgroup)
srun sh -c 'echo task $SLURM_PROCID $SLURM_STEP_GPUS $(python3 devices.py) $(cat /proc/self/cgroup)' | sort
"""
    alice.run(f"printf %s {shlex.quote(script)} > tasks.sh; printf %s {shlex.quote(DEVICES)} > devices.py")
    job, _ = alice.finish(int(alice.run("fairgpu submit tasks.sh")))
    lines = alice.run("cat tasks.out").splitlines()
    scope = lines[0].split()[-1]
    assert job["state"] == "succeeded" and scope.startswith(f"0::/fairgpu.slice/fairgpu-{job['id']}.1-")
    rest = f"nvidia-uvm nvidia2 nvidia3 nvidiactl fuse uverbs0 {scope}"
    assert lines == [f"job 0,1 2,3 '0,1' {rest}", f"task 0 2 '0' {rest}", f"task 1 3 '1' {rest}"]


def test_memory_and_cpu_go_with_the_gpus(lab, alice):
    jobs = [alice.submit(f"cat {OWN}/{{memory.max,cpu.weight}}", f"--gpus {gpus}") for gpus in (1, 3)]
    (memory, weight), (more_memory, more_weight) = (map(int, alice.finish(job)[1].split()) for job in jobs)
    total = int(lab.run("awk '/MemTotal/ {print $2}' /proc/meminfo")) * 1024
    assert (memory, more_memory) == pytest.approx((total * 0.9 / 4, total * 0.9 * 3 / 4), abs=MIB)
    assert more_weight == 3 * weight


def test_a_job_with_many_processes_gets_no_more_cpu_for_them(lab, alice):
    spin = "echo {own}; for _ in $(seq {count}); do taskset 1 sh -c 'while :; do :; done' & done; wait"
    jobs = [alice.submit(spin.format(own=OWN, count=count), f"--gpus {gpus}") for gpus, count in ((1, 8), (3, 1))]
    groups = [alice.printed(job, r"/sys/\S+")[0] for job in jobs]
    read = f"awk '/usage_usec/ {{print $2}}' {groups[0]}/cpu.stat {groups[1]}/cpu.stat"
    few, many, few_later, many_later = map(int, lab.run(f"sleep 2; {read}; sleep 8; {read}").split())
    assert 2 < (many_later - many) / (few_later - few) < 4.5


def test_threads_are_bounded(alice):
    script = """
import _thread, os, time
_thread.stack_size(1 << 15)
for started in range(20_000):
    try:
        _thread.start_new_thread(time.sleep, (999,))
    except RuntimeError:
        break
print(started, flush=True)
os._exit(0)
"""
    job, log = alice.finish(alice.submit(script, "--gpus 1", "python3"))
    assert job["state"] == "succeeded" and 4000 < int(log) < 4096


@pytest.mark.parametrize(
    "script",
    [
        f"exec {GREEDY}",
        f"{GREEDY}; echo went on",
        "cat /dev/zero > /dev/shm/full; cat /dev/zero >> /dev/shm/full; cat /dev/zero >> /dev/shm/full",
        "for _ in $(seq 40); do (x=$(printf %2000000s); sleep 15) & done; wait",
    ],
    ids=["main", "child", "files that stay", "processes smaller than the supervisor"],
)
def test_an_out_of_memory_kill_is_named(lab, alice, script):
    job, log = alice.finish(alice.submit(script, "--memory 100M"))
    lab.run("rm -f /dev/shm/full")
    [attempt] = job["attempts"]
    assert job["state"] == "failed"
    for text in (attempt["message"], log):
        assert "Out of memory" in text and "100 MiB" in text and "--memory" in text
    assert attempt["peak_memory"] == pytest.approx(100 * MIB, abs=2 * MIB)


def test_the_peak_sums_a_jobs_processes(alice):
    hold = "python3 -c 'import time; held = b\"x\" * (60 << 20); time.sleep(10)'"
    job, _ = alice.finish(alice.submit(f"{hold} & {hold}; wait"))
    assert job["state"] == "succeeded" and 120 * MIB < job["attempts"][0]["peak_memory"] < 180 * MIB


def test_exec_lands_in_the_scope(alice):
    alice.submit("sleep 1d")
    job = alice.submit("cat /proc/self/cgroup; sleep 1d")
    scope = alice.printed(job, r"0::\S+")[0]
    assert alice.run(f"fairgpu exec {job} cat /proc/self/cgroup") == scope
    seen = alice.run(f"fairgpu exec {job} python3 -c {shlex.quote(DEVICES)}")
    assert seen == "'0' nvidia-uvm nvidia1 nvidiactl fuse uverbs0"


def test_exec_may_trace_the_job_where_a_login_may_not(lab, alice):
    lab.run("sysctl kernel.yama.ptrace_scope=1")
    job = alice.submit("echo pid $$; exec sleep 1d")
    trace = f"sh -c 'true < /proc/{alice.printed(job, 'pid ([0-9]+)')[1]}/mem' && echo allowed || echo refused"
    assert alice.run(f"{trace}; fairgpu exec {job} {trace}").split() == ["refused", "allowed"]


def test_nothing_survives_a_killed_supervisor(lab, alice):
    job = alice.submit("(setsid env -i sleep 12345 >/dev/null 2>&1 &); echo parent $PPID; sleep 1d", "--no-requeue")
    lab.run(f"kill -9 {alice.printed(job, 'parent ([0-9]+)')[1]}")
    assert alice.finish(job)[0]["attempts"][0]["outcome"] == "lost"
    assert "sleep 12345" not in lab.run("ps -u alice -o args || true")


def test_a_job_cannot_reach_its_owners_systemd_and_outlives_their_logout(lab, alice):
    script = """
        echo kept > /dev/shm/batch; echo ready
        until [ -e in ]; do sleep 0.3; done
        systemd-run --user true 2>/dev/null && echo escaped || echo stayed
        until [ -e out ]; do sleep 0.3; done
        cat /dev/shm/batch; touch $XDG_RUNTIME_DIR/mine
    """
    job = alice.submit(script)
    alice.printed(job, "ready")
    alice.log_in()
    alice.run("systemd-run --user true; touch in")
    alice.printed(job, "escaped|stayed")
    alice.log_out()
    lab.until(f"! loginctl show-user {alice.uid}")
    alice.run("touch out")
    job, log = alice.finish(job)
    assert (job["state"], log.split()) == ("succeeded", ["ready", "stayed", "kept"])


def test_a_job_waits_while_systemd_fails(lab, alice):
    lab.run("mount --bind /dev/null /run/dbus/system_bus_socket")
    try:
        job = alice.submit("cat /proc/self/cgroup")
        eventually(lambda: "systemd did not confine" in alice.run(f"fairgpu show {job}"), PATIENCE)
        time.sleep(10)  # The server tries again several times.
    finally:
        lab.run("umount /run/dbus/system_bus_socket")
    job, log = alice.finish(job)
    assert (job["state"], len(job["attempts"])) == ("succeeded", 1) and log.endswith(".scope")


def test_jobs_with_and_without_a_scope_outlive_restarts(lab, alice):
    script = "cat /proc/self/cgroup; echo gpu $CUDA_VISIBLE_DEVICES; until [ -e go ]; do sleep 0.3; done; exit 7"
    jobs = [alice.submit(script)]
    alice.printed(jobs[0], r"\.scope")
    lab.run("chmod -x /usr/bin/busctl; systemctl restart fairgpu")  # So the next job runs as under an older release.
    alice.await_server()
    jobs.append(alice.submit(script))
    alice.printed(jobs[1], "fairgpu.service\ngpu 1")
    lab.run("chmod +x /usr/bin/busctl; systemctl daemon-reload; systemctl restart fairgpu")
    alice.await_server()
    lab.run("systemctl kill --kill-who=main -s KILL fairgpu")
    alice.run("touch go")
    alice.await_server()
    for job in jobs:
        assert [attempt["exit_code"] for attempt in alice.finish(job)[0]["attempts"]] == [7]


def test_a_reboot_gives_one_notice_and_the_grace_and_then_requeues(lab, alice):
    trainer, plain = alice.submit(TRAINER, "", "python3"), alice.submit("echo attempt $FAIRGPU_ATTEMPT; exec sleep 1d")
    for job in (trainer, plain):
        alice.printed(job, "attempt 1")
    lab.shut_down()
    lab.boot()
    alice.await_server()
    assert alice.run(f"cat notes.{trainer}").splitlines() == ["signal", "notice True", "/scratch True", "/data True"]
    for job in (trainer, plain):
        alice.printed(job, "attempt 2")


def test_a_job_that_is_signalled_just_before_its_supervisor_is_requeued(lab, alice):
    job = alice.submit("echo attempt $FAIRGPU_ATTEMPT $$ $PPID; exec sleep 1d")
    main, supervisor = alice.printed(job, r"attempt 1 (\d+) (\d+)").groups()
    lab.run(f"kill {main}; sleep 0.05; kill {supervisor}")
    alice.printed(job, "attempt 2")


def test_a_power_cut_requeues_and_the_time_without_power_is_not_charged(lab, alice):
    job = alice.submit("echo attempt $FAIRGPU_ATTEMPT; exec sleep 1d")
    alice.printed(job, "attempt 1")
    cut = float(lab.run("sleep 25; date +%s.%N"))  # The supervisor gives a sign of life every ten seconds.
    lab.cut_power()
    lab.boot()
    alice.await_server()
    alice.printed(job, "attempt 2")
    lost = alice.job(job)["attempts"][0]
    assert lost["outcome"] == "lost"
    assert datetime.fromisoformat(lost["end"]).timestamp() == pytest.approx(cut - 5, abs=10)
