"""What only the local executor has: process trees, supervisors, and a folder of state."""

import os
import pickle
import random
import re
import resource
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from fairgpu.executors.base import Ended, Running, Stalled
from fairgpu.executors.local import attempt, launcher, launcher_client, ports
from fairgpu.executors.local.attempt import MAX_TRIES
from fairgpu.executors.local.supervision import log_writer, records
from tests.support.processes import is_alive
from tests.support.waiting import eventually

IDLE = "echo ready; while :; do sleep 0.05; done"
SAVER = """
import signal, sys, time
def save(*_):
    time.sleep(0.3)
    print("saved")
    sys.exit()
signal.signal(signal.SIGTERM, save)
print("ready")
time.sleep(300)
"""
SHORT_OF_PROCESSES = """
import errno, os, runpy
fork, launcher = os.fork, os.getpid()
def scarce_fork():
    if {whose} and not os.path.exists("{work}/plenty"):
        print(file=open("{work}/refused", "a"), flush=True)
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
    return fork()
os.fork = scarce_fork
runpy.run_path("{program}", run_name="__main__")
"""
SERVER = """
import pathlib, pickle, sys, time
from fairgpu.executors.local import LocalExecutor, this_machine
executor = LocalExecutor(pathlib.Path(sys.argv[1]), this_machine(4))
executor.open(lambda seen: None)
launches = pickle.load(sys.stdin.buffer)
print(flush=True)
for launch in launches:
    executor.start(launch)
time.sleep(300)
"""


def pids(local, launch, count):
    """Those that the job printed as pid=N."""
    local.printed(launch, rf"(?s)(pid=\d+\n.*){{{count}}}")
    return [int(pid) for pid in re.findall(r"pid=(\d+)", local.log(launch))]


def folder(home, launch):
    return home / "attempts" / f"{launch.id.job}.{launch.id.number}"


def supervisor(local, launch):
    """Its pid, for a job that printed parent=$PPID."""
    return int(local.printed(launch, r"parent=(\d+)\n")[1])


def serve(home, launches):
    server = subprocess.Popen(
        [sys.executable, "-c", SERVER, home], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    )
    server.stdin.write(pickle.dumps(launches))
    server.stdin.flush()
    server.stdout.readline()
    return server


def test_a_job_has_the_submitters_folder_and_path_and_none_of_the_servers_environment(local, work, monkeypatch):
    monkeypatch.setenv("SERVER_SECRET", "1")
    (work / "tool").write_text('#!/bin/sh\npwd; echo "[$SERVER_SECRET]"\n')
    (work / "tool").chmod(0o755)
    assert local.output(command=("tool",), env={"PATH": str(work)}) == f"{work}\n[]\n"


@pytest.mark.parametrize(("gpus", "visible"), [((1, 3), "1,3"), ((), "")])
def test_a_job_sees_only_its_gpus(local, gpus, visible):
    script = 'echo "${CUDA_VISIBLE_DEVICES-unset}"'
    assert local.output(script, gpus=gpus, env={"CUDA_VISIBLE_DEVICES": "0"}) == f"{visible}\n"


def test_a_job_inherits_no_input_files_or_signal_settings(local):
    previous = signal.signal(signal.SIGQUIT, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGCHLD})
    try:
        local.reopen()
        status = local.output(command=("cat", "/proc/self/status"))
    finally:
        signal.signal(signal.SIGQUIT, previous)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    settable = sum(1 << number - 1 for number in signal.valid_signals())  # the C library keeps two for itself
    assert [int(mask, 16) & settable for mask in re.findall(r"Sig(?:Blk|Ign):\s(\w+)", status)] == [0, 0]
    assert local.output("ls /proc/$$/fd; readlink /proc/$$/fd/0").split() == ["0", "1", "2", "/dev/null"]


def test_master_ports_are_free_and_distinct_across_restarts(local):
    def port(job):
        launch = local.ready(f"echo $MASTER_PORT; {IDLE}", id=local.launch().id._replace(job=job))
        return int(local.log(launch).split()[0])

    first = port(500)
    local.reopen()
    second = port(500 + len(ports.PORTS))
    with socket.create_server(("127.0.0.1", second + 1)):
        third = port(500 + 2 * len(ports.PORTS))
    assert len({first, second, second + 1, third}) == 4


@pytest.mark.parametrize(
    ("content", "mode", "command", "code", "hint"),
    [
        (b"#!/bin/sh\n", 0o644, "./job", 126, "chmod +x"),
        (b"echo\n", 0o755, "./job", 126, "#!/bin/sh"),
        (b"#!/bin/sh\r\n", 0o755, "./job", 127, "Windows line endings"),
        (b"#!/bin/sh\n", 0o755, "job", 127, "put ./ before"),
        (b"", 0o755, "python train.py", 127, "separate words"),
        (b"", 0o755, "./other", 127, "no such file"),
        (b"", 0o755, "a\0b", 126, "null"),
    ],
)
def test_a_command_that_cannot_run_says_why(local, work, content, mode, command, code, hint):
    (work / "job").write_bytes(content)
    (work / "job").chmod(mode)
    launch = local.start(command=(command,), env={"PATH": "/usr/bin:/bin"})
    end = local.ended(launch)
    assert end.exit_code == code
    assert hint in end.message
    assert hint in local.log(launch)


def test_a_missing_folder_or_broken_text_fails_the_job(local, work):
    end = local.ended(local.start("true", cwd=str(work / "gone")))
    assert end.exit_code == 126
    assert str(work / "gone") in end.message
    assert local.ended(local.start("echo \ud800")).exit_code == 126


def test_a_job_that_signals_its_whole_group_spares_the_supervisor(local):
    end = local.ended(local.start("kill -KILL 0"))
    assert end.exit_code == 137
    assert "signal 9" in end.message


def test_workers_of_a_direct_command_are_not_signalled_while_it_saves(local):
    trainer = """
import signal, subprocess, sys, time
worker = subprocess.Popen(["sleep", "300"])
def save(*_):
    time.sleep(0.7)
    print("worker's status:", worker.poll())
    sys.exit()
signal.signal(signal.SIGTERM, save)
print(f"pid={worker.pid}\\nready")
time.sleep(300)
"""
    launch = local.ready(command=(sys.executable, "-c", trainer))
    assert local.stopped(launch).exit_code == 0
    assert "worker's status: None" in local.log(launch)
    assert not is_alive(*pids(local, launch, 1))


@pytest.mark.parametrize(
    "script",
    [
        '"$PYTHON" -c "$SAVER" | tee copy',
        'trap : TERM; "$PYTHON" -c "$SAVER"; true',
        """trap : TERM; sh -c 'trap : TERM; setsid "$PYTHON" -c "$SAVER"; true'; true""",
        """exec "$PYTHON" -c 'import subprocess, sys; subprocess.run(sys.argv[1:])' "$PYTHON" -c "$SAVER" """,
    ],
    ids=["pipeline", "patient shell", "nested shells", "launcher that forwards nothing"],
)
def test_a_wrapped_trainer_hears_the_signal_and_saves(local, work, script):
    (work / "wrapper").write_text(f"#!/bin/sh\n{script}\n")
    (work / "wrapper").chmod(0o755)
    launch = local.ready(command=("./wrapper",), env={"PYTHON": sys.executable, "SAVER": SAVER})
    local.stopped(launch)
    assert local.log(launch).count("saved") == 1


def test_repeated_stops_send_one_signal(local, work):
    launch = local.ready("trap 'echo heard' TERM; echo ready; until [ -e go ]; do sleep 0.05; done")
    local.executor.stop(launch, "first")
    local.printed(launch, "heard")
    local.executor.stop(launch, "second")
    time.sleep(5 * launch.notice_pause)  # A second signal would have come by now.
    (work / "go").touch()
    local.ended(launch)
    assert local.log(launch).count("heard") == 1


def test_a_suspended_job_is_woken_to_hear_the_signal(local):
    launch = local.ready(f"echo pid=$$; trap 'exit 4' TERM; {IDLE}")
    os.kill(*pids(local, launch, 1), signal.SIGSTOP)
    assert local.stopped(launch).exit_code == 4


DAEMONS = """
setsid sh -c 'trap "" TERM; echo pid=$$; exec sleep 300' &
(setsid env -i sh -c 'trap "" TERM; echo pid=$$; exec sleep 300' &)
(sh -c 'trap "" TERM; echo pid=$$; exec env -i sleep 300 >/dev/null 2>&1' &)
(setsid sh -c 'trap "" TERM; echo pid=$$; exec sleep 300 >/dev/null 2>&1' &)
echo pid=$$; echo parent=$PPID
until [ -e go ]; do sleep 0.05; done
"""


def test_daemons_are_gone_before_a_stop_is_reported(local):
    launch = local.start(DAEMONS, grace=0.3)
    family = pids(local, launch, 5)
    assert "grace" in local.stopped(launch).message
    assert not any(map(is_alive, family))


def test_daemons_are_gone_before_a_natural_end_is_reported(local, work):
    launch = local.start(DAEMONS, grace=0.3)
    family = pids(local, launch, 5)
    (work / "go").touch()
    end = local.ended(launch)
    assert (end.exit_code, end.noticed) == (0, False)
    assert not any(map(is_alive, family))


def test_a_stop_while_leftovers_are_cleared_does_not_undo_a_success(local, work):
    leftover = "trap 'echo heard' TERM; touch up; until [ -e go ]; do sleep 0.05; done"
    launch = local.start(f'sh -c "{leftover}" & until [ -e up ]; do sleep 0.05; done')
    local.printed(launch, "heard")
    local.executor.stop(launch, "too late")
    local.reopen()
    (work / "go").touch()
    end = local.stopped(launch)
    assert (end.exit_code, end.noticed) == (0, False)


@pytest.mark.parametrize("watched", [True, False])
def test_a_killed_supervisors_processes_are_gone_before_the_end_is_reported(local, watched):
    bystander = local.ready(f"echo pid=$$; {IDLE}")
    launch = local.start(DAEMONS, grace=0.3)
    family = pids(local, launch, 5)
    if not watched:
        local.reopen()
    os.kill(supervisor(local, launch), signal.SIGKILL)
    local.executor.start(launch)
    end = local.ended(launch)
    assert end.exit_code is None
    assert "supervisor" in end.message
    assert not any(map(is_alive, family))
    assert is_alive(*pids(local, bystander, 1))


def test_a_terminated_supervisor_lets_the_job_save_and_blames_the_infrastructure(local):
    launch = local.ready(f"echo parent=$PPID; trap 'echo saved; exit 0' TERM; {IDLE}")
    os.kill(supervisor(local, launch), signal.SIGTERM)
    assert local.ended(launch).exit_code is None
    assert "saved" in local.log(launch)


def test_a_launcher_that_cannot_start_is_reported(local, work, monkeypatch):
    (work / "broken.py").write_text("raise SystemExit")
    monkeypatch.setattr(launcher_client, "PROGRAM", work / "broken.py")
    local.reopen()
    end = local.ended(local.start("true"))
    assert end.exit_code is None
    assert "could not be started" in end.message


@pytest.mark.parametrize(
    "whose", ["os.getpid() == launcher", "os.getpid() != launcher"], ids=["launcher", "supervisor"]
)
def test_an_attempt_waits_while_no_process_can_be_forked(local, work, monkeypatch, whose):
    (work / "short.py").write_text(SHORT_OF_PROCESSES.format(whose=whose, work=work, program=launcher_client.PROGRAM))
    monkeypatch.setattr(launcher_client, "PROGRAM", work / "short.py")
    local.reopen()
    launch = local.start("echo once; exit 5")
    eventually(lambda: (work / "refused").exists() and (work / "refused").stat().st_size > MAX_TRIES)
    assert ["short of processes" in seen.message for seen in local.reports(Stalled, launch)] == [True]
    (work / "plenty").touch()
    assert (local.ended(launch).exit_code, local.log(launch)) == (5, "once\n")


def job_and_launcher(local):
    """A job that exits with status 6 once there is a file `go`, and the pid of its supervisor's parent."""
    launch = local.ready("cut -d' ' -f4 /proc/$PPID/stat; echo ready; until [ -e go ]; do sleep 0.05; done; exit 6")
    pid = int(local.log(launch).split()[0])
    assert "launcher.py" in Path(f"/proc/{pid}/cmdline").read_text()
    return launch, pid


def test_a_killed_launcher_costs_no_job_and_is_replaced(local):
    launch, pid = job_and_launcher(local)
    os.kill(pid, signal.SIGKILL)
    assert local.output("echo once; touch go") == "once\n"
    assert local.ended(launch).exit_code == 6


@pytest.mark.parametrize("restart", [False, True], ids=["same server", "next server"])
@pytest.mark.parametrize("remedy", [signal.SIGCONT, signal.SIGKILL])
def test_a_frozen_launcher_holds_up_only_starts(local, monkeypatch, remedy, restart):
    running, pid = job_and_launcher(local)
    monkeypatch.setattr(launcher_client, "TIMEOUT", 0.2)
    os.kill(pid, signal.SIGSTOP)
    try:
        ordered, waiting, cancelled = (local.start("echo once") for _ in range(3))
        for launch in (ordered, waiting, cancelled):
            assert "launcher does not answer" in eventually(partial(local.reports, Stalled, launch))[0].message
        assert local.stopped(running).noticed
        assert local.stopped(cancelled).message == records.NEVER_STARTED
        if restart:
            local.reopen()
            local.repeat(ordered)
            local.repeat(waiting)
    finally:
        os.kill(pid, remedy)
    for launch in (ordered, waiting):
        assert (local.ended(launch).exit_code, local.log(launch)) == (0, "once\n")


@pytest.fixture
def directory(monkeypatch):
    """The names that can be looked up."""
    names = set()

    def own_folder(self, home, user):
        if user not in names:
            launcher.account(user, os.geteuid())
        return home

    monkeypatch.setattr(launcher_client.Launcher, "own_folder", own_folder)
    return names


def test_an_attempt_waits_while_its_account_cannot_be_looked_up(local, directory):
    launch, cancelled = (local.start("echo once", user="in-ldap") for _ in range(2))
    assert "directory of accounts" in eventually(lambda: local.reports(Stalled, launch))[0].message
    assert local.stopped(cancelled).message == records.NEVER_STARTED
    directory.add("in-ldap")
    assert (local.ended(launch).exit_code, local.log(launch)) == (0, "once\n")
    assert local.reports(Running, launch)[0].just_launched
    assert (local.ended(launch).launched, local.ended(cancelled).launched) == (True, False)


def test_the_wait_for_an_account_counts_for_each_user_and_each_outage(monkeypatch):
    missing = attempt.MissingAccounts()

    def waits(user, patiences):
        monkeypatch.setattr(attempt, "time", SimpleNamespace(monotonic=lambda: patiences * attempt.ACCOUNT_WAIT))
        return missing.is_worth_waiting_for(user)

    assert [waits("ada", at) for at in (0, 0.9, 1.1, 2)] == [True, True, False, False]
    assert waits("bo", 2)
    assert [waits("ada", at) for at in (4, 4.9, 5.1)] == [True, True, False]
    missing.found("ada")
    assert waits("ada", 5.2)


def test_an_account_that_stays_missing_is_not_the_jobs_fault(local, directory, monkeypatch):
    monkeypatch.setattr(attempt, "ACCOUNT_WAIT", 0)
    end = local.ended(local.start("true", user="in-ldap"))
    assert end.exit_code is None
    assert "no Unix account" in end.message


@pytest.mark.parametrize("boot", [records.BOOT, "an-earlier-boot"], ids=["same boot", "after a reboot"])
def test_a_stored_pid_that_a_stranger_has_now_is_left_alone(local, home, boot):
    with subprocess.Popen(["sleep", "300"], start_new_session=True) as stranger:
        try:
            launch = local.launch("echo ran")
            folder(home, launch).mkdir()
            claim = {"boot": boot, "session": str(stranger.pid), "started": f"{boot} 0 0"}
            (folder(home, launch) / records.CLAIM).write_bytes(records.encode(claim))
            local.executor.start(launch)
            end = local.ended(launch)
            assert end.exit_code is None
            assert ("restarted" in end.message) == (boot != records.BOOT)
            assert local.log(launch) == ""
            assert stranger.poll() is None
        finally:
            stranger.kill()


def test_ages_ignore_the_wall_clock(monkeypatch):
    before = time.monotonic()
    stamp = records.stamp()
    monkeypatch.setattr(time, "time", lambda: 4e9)
    assert 0 <= records.age(stamp) <= time.monotonic() - before + 1


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_a_job_outlives_the_servers_process_group(local, home, work, blow):
    launch = local.launch("echo parent=$PPID; until [ -e go ]; do sleep 0.05; done; exit 6")
    with serve(home, [launch]) as server:
        try:
            pid = supervisor(local, launch)
            os.killpg(server.pid, blow)
        finally:
            server.kill()
    (work / "go").touch()
    eventually(lambda: not is_alive(pid))
    local.executor.start(launch)
    assert local.ended(launch).exit_code == 6


def test_servers_killed_while_starting_jobs_start_each_exactly_once(local, home, work):
    chance = random.Random(1)
    launches = [local.launch("echo $FAIRGPU_JOB_ID >> starts") for _ in range(20)]
    for _ in range(5):
        with serve(home, launches) as server:
            time.sleep(chance.uniform(0, 0.02))
            server.kill()
    for launch in launches:
        local.executor.start(launch)
    assert [local.ended(launch).exit_code for launch in launches] == [0] * 20
    assert sorted(map(int, (work / "starts").read_text().split())) == [launch.id.job for launch in launches]


def test_an_ended_attempt_leaves_no_zombie_open_file_or_secret(local, home):
    open_files = len(list(Path("/proc/self/fd").iterdir()))
    launch = local.ready(f"echo parent=$PPID; {IDLE}", env={"TOKEN": "hunter2"})
    assert all(path.stat().st_mode & 0o077 == 0 for path in [home, *home.rglob("*")])
    assert not any(b"hunter2" in path.read_bytes() for path in home.rglob("*") if path.is_file())
    local.stopped(launch)
    local.executor.forget(launch.id)
    pid = supervisor(local, launch)
    eventually(lambda: not Path(f"/proc/{pid}").exists())
    eventually(lambda: sorted(path.name for path in folder(home, launch).iterdir()) == ["claim", "exit", "log.0"])
    eventually(lambda: len(list(Path("/proc/self/fd").iterdir())) <= open_files)


def test_a_flood_keeps_its_first_and_its_newest_output_within_the_bound(local, home):
    launch = local.start(f"echo first words; head -c {log_writer.LIMIT + 20_000_000} /dev/zero; echo last words")
    assert local.ended(launch).exit_code == 0
    kept = sum(path.stat().st_size for path in folder(home, launch).glob("log.*"))
    assert log_writer.LIMIT * 7 // 8 <= kept <= log_writer.LIMIT
    log = local.log(launch)
    assert log.startswith("first words\n")
    assert log.index("\n[fairgpu: ") == log_writer.HEAD
    assert log.endswith("last words\n")


def test_a_flooding_job_can_be_stopped(local):
    launch = local.start("trap '' TERM; exec yes", grace=0.2)
    eventually(lambda: local.executor.read_log(launch.id, 0, 0, 1).data)
    assert local.stopped(launch).exit_code == 137


def test_a_disk_that_refuses_writes_costs_output_but_not_the_job_or_its_status(local, home, work):
    launch = local.start(
        "echo parent=$PPID; trap 'head -c 1000000 /dev/zero; ls $FAIRGPU_NOTICE_FILE > saved; exit 9' TERM; " + IDLE
    )
    local.printed(launch, "ready")
    pid = supervisor(local, launch)
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        local.executor.stop(launch, "a test says so")
        eventually(lambda: (work / "saved").exists() and (work / "saved").read_text())
        assert not local.reports(Ended, launch)
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
    assert local.ended(launch).exit_code == 9
    assert "were dropped" in local.log(launch)


def test_the_supervisor_needs_only_the_standard_library():
    code = f"import sys; sys.path.append({str(launcher_client.PROGRAM.parent)!r}); import supervision.lifecycle; "
    loaded = subprocess.check_output([sys.executable, "-I", "-S", "-c", code + "print(*sys.modules)"], text=True)
    assert {name.partition(".")[0] for name in loaded.split()} - sys.stdlib_module_names == {"__main__", "supervision"}


def test_jax_and_tensorflow_keep_to_a_sharers_part_unless_it_says_otherwise(local):
    script = "echo $XLA_PYTHON_CLIENT_MEM_FRACTION $TF_FORCE_GPU_ALLOW_GROWTH"
    assert local.output(script) == "\n"
    assert local.output(script, fraction=0.5) == "0.45 true\n"
    assert local.output(script, fraction=0.5, env={"XLA_PYTHON_CLIENT_MEM_FRACTION": ".2"}) == ".2 true\n"
