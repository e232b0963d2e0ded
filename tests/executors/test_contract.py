"""What every executor must do. Jobs here need only a POSIX shell, and are observed only through the executor."""

import time

from fairgpu.executors.base import AttemptId, Ended, Running, Saved, SavesAtNotice
from fairgpu.executors.local.supervision.saves import REPORT_EVERY
from tests.support.waiting import eventually

IDLE = "echo ready; while :; do sleep 0.05; done"
COUNT_STARTS = 'echo x >> "$FAIRGPU_CHECKPOINT_DIR/starts"'


def starts(harness, launch):
    """How often an attempt that begins with COUNT_STARTS ran, as seen by the job's next attempt."""
    script = 'cat "$FAIRGPU_CHECKPOINT_DIR/starts" 2>/dev/null; true'
    return harness.output(script, id=AttemptId(launch.id.job, 2)).count("x")


def test_a_job_runs_then_ends_with_its_status_and_merged_output(harness):
    launch = harness.start("echo out; echo err >&2; echo out; exit 3")
    end = harness.ended(launch)
    assert (end.exit_code, end.noticed) == (3, False)
    assert harness.log(launch) == "out\nerr\nout\n"
    assert [type(seen) for seen in harness.reports(Running | Ended, launch)] == [Running, Ended]


def test_arguments_reach_the_command_untouched(harness):
    words = ("a b", "$HOME", "; true", "", "é\n*")
    assert harness.output(command=("printf", "[%s]", *words)) == "".join(f"[{word}]" for word in words)


def test_the_job_environment(harness):
    before = time.time()
    inherited = {"MINE": "a b", "FAIRGPU_JOB_ID": "99", "FAIRGPU_ARRAY_INDEX": "4", "FAIRGPU_CHECKPOINT_DIR": "/x"}
    launch = harness.start("env", id=AttemptId(7, 2), env=inherited, gpus=(1, 3), grace=44.5, min_runtime=600)
    assert harness.ended(launch).exit_code == 0
    env = dict(line.split("=", 1) for line in harness.log(launch).splitlines())
    expected = {
        "MINE": "a b",
        "FAIRGPU_JOB_ID": harness.id_of(launch),
        "FAIRGPU_ATTEMPT": "2",
        "FAIRGPU_SIGNAL": "TERM",
        "FAIRGPU_ARRAY_INDEX": None,
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "PET_NNODES": "1",
        "PET_NPROC_PER_NODE": "2",
        "PET_NODE_RANK": "0",
        "PET_MASTER_ADDR": env["MASTER_ADDR"],
        "PET_MASTER_PORT": env["MASTER_PORT"],
        "NODE_RANK": "0",
        "LOCAL_RANK": None,
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "45",
        "PYTHONUNBUFFERED": "1",
    }
    assert {name: env.get(name) for name in expected} == expected
    assert env["FAIRGPU_CHECKPOINT_DIR"] != "/x"
    assert int(before) + 600 <= int(env["FAIRGPU_PROTECTED_UNTIL"]) <= time.time() + 600


def test_a_job_submitted_by_a_torchrun_worker_does_not_inherit_its_rank(harness):
    assert harness.output('echo "[$RANK]"', env={"RANK": "3", "TORCHELASTIC_RUN_ID": "a"}) == "[]\n"
    assert harness.output('echo "[$RANK]"', env={"RANK": "3"}) == "[3]\n"


def test_a_stopped_job_saves_and_its_next_attempt_resumes(harness):
    first = harness.ready(f"""trap 'echo 41 > "$FAIRGPU_CHECKPOINT_DIR/step"; exit 1' TERM; {IDLE}""")
    assert harness.stopped(first).noticed
    resume = 'cat "$FAIRGPU_CHECKPOINT_DIR/step"; test ! -e "$FAIRGPU_NOTICE_FILE"'
    assert harness.output(resume, id=AttemptId(first.id.job, 2)) == "41\n"
    assert harness.log(first).startswith("ready")
    assert harness.output('ls "$FAIRGPU_CHECKPOINT_DIR"') == ""  # another job


def test_exit_0_after_a_notice_is_reported_as_noticed(harness):
    end = harness.stopped(harness.ready(f"trap 'exit 0' TERM; {IDLE}"))
    assert (end.exit_code, end.noticed) == (0, True)


def test_the_notice_precedes_the_signal_and_gives_the_reason(harness):
    launch = harness.ready(f"""trap 'cat "$FAIRGPU_NOTICE_FILE"; exit' TERM; {IDLE}""")
    harness.stopped(launch, "preempted by job 12")
    assert "preempted by job 12\n" in harness.log(launch)


def test_a_job_chooses_its_signal(harness):
    launch = harness.ready(f"trap 'exit 10' USR1; trap 'exit 15' TERM; {IDLE}", signal="USR1")
    assert harness.stopped(launch).exit_code == 10


def test_a_job_that_ignores_the_signal_is_killed(harness):
    end = harness.stopped(harness.ready(f"trap '' TERM; {IDLE}", grace=0.3))
    assert (end.exit_code, end.noticed) == (137, True)


def test_a_wrapping_shell_dies_at_once_and_its_child_still_saves(harness):
    launch = harness.ready(f"""sh -c "trap 'sleep 0.3; echo saved; exit' TERM; {IDLE}"; echo next command""")
    assert harness.stopped(launch).noticed
    assert "saved" in harness.log(launch)
    assert "next command" not in harness.log(launch)


def test_a_stop_after_the_end_is_not_a_notice(harness):
    launch = harness.start("true")
    harness.ended(launch)
    harness.reopen()
    end = harness.stopped(launch)
    assert (end.exit_code, end.noticed) == (0, False)


def test_an_attempt_starts_once_however_often_it_is_asked(harness):
    launch = harness.start(COUNT_STARTS)
    harness.repeat(launch)
    harness.reopen()
    harness.repeat(launch)
    assert harness.ended(launch).exit_code == 0
    harness.executor.forget(launch.id)
    harness.executor.forget(launch.id)
    harness.reopen()
    harness.repeat(launch)
    harness.ended(launch)
    assert starts(harness, launch) == 1


def test_an_attempt_stopped_before_its_start_never_runs(harness):
    launch = harness.launch(COUNT_STARTS)
    assert harness.stopped(launch).noticed
    harness.reopen()
    harness.repeat(launch)
    assert harness.ended(launch).noticed
    assert not harness.reports(Running, launch)
    assert starts(harness, launch) == 0


def test_a_stop_on_the_heels_of_the_start_is_not_lost(harness):
    assert harness.stopped(harness.start("exec sleep 300")).noticed


def test_a_new_executor_adopts_a_running_job(harness):
    launch = harness.ready(f"trap 'exit 5' TERM; {IDLE}")
    harness.running(launch)
    since = time.monotonic()
    harness.reopen()
    at_least = time.monotonic() - since
    harness.repeat(launch)
    assert harness.running(launch).age >= at_least
    assert harness.stopped(launch).exit_code == 5
    assert harness.log(launch).count("ready") == 1


def test_a_stop_goes_on_with_no_executor_and_the_status_is_kept(harness, monkeypatch):
    monkeypatch.setattr("fairgpu.executors.kubernetes.cluster.CLOSE_WAIT", 60)  # The API server may be slow.
    launch = harness.ready(f"trap 'echo saved; exit 5' TERM; {IDLE}")
    harness.stop(launch)
    harness.executor.close()
    time.sleep(1)
    harness.reopen()
    harness.repeat(launch)
    end = harness.ended(launch)
    assert "saved" in harness.log(launch)
    assert (end.exit_code, end.noticed) == (5, True)
    running = harness.running(launch)
    assert running.age >= 1
    assert harness.when(running) < harness.when(end) + harness.resolution


def test_a_missing_command_fails_that_job_alone(harness):
    neighbour = harness.ready(IDLE)
    launch = harness.start(command=("no-such-command", "--help"))
    end = harness.ended(launch)
    assert end.exit_code == 127
    assert "no-such-command" in end.message
    assert end.message in harness.log(launch)
    assert not harness.reports(Ended, neighbour)


def test_logs_are_read_by_offset_while_running_and_after_forget(harness):
    read = harness.executor.read_log
    launch = harness.launch(f"printf 0123456789; {IDLE}")
    assert read(launch.id, 0, 0, 100) == (b"", 0, 0)
    harness.repeat(launch)
    eventually(lambda: read(launch.id, 0, 2, 3) == (b"234", 5, len("0123456789ready\n")))
    harness.stopped(launch)
    harness.executor.forget(launch.id)
    harness.reopen()
    assert harness.executor.read_log(launch.id, 0, 0, 4)[:2] == (b"0123", 4)
    assert harness.executor.read_log(launch.id, 0, 10**30, 4)[:2] == (b"", 10**30)


def test_a_save_is_heard_at_once_and_keeps_its_time_for_the_next_server(harness):
    launch = harness.start(f"echo fairgpu: saves=notice; echo fairgpu: saved; {IDLE}")
    first = eventually(lambda: harness.reports(Saved, launch))[0]
    heard = time.monotonic()
    assert harness.reports(Running | Saved, launch)[0] == harness.reports(Running, launch)[0]
    time.sleep(0.3)
    waited = time.monotonic() - heard
    harness.reopen()
    harness.repeat(launch)
    again = eventually(lambda: harness.reports(Saved, launch))[0]
    assert again.stamp == first.stamp and again.age >= waited
    assert harness.reports(SavesAtNotice, launch)[-1].does
    assert not harness.stopped(launch).done


def test_last_words_come_before_the_end_even_in_a_flood_of_saves_with_a_copy_of_the_output(harness):
    flood = "yes 'fairgpu: saved' | head -n 500; echo fairgpu: saves=never; printf 'fairgpu: done'; exit 0"
    launch = harness.ready(f'trap "{flood}" TERM; {IDLE}', output="copy.txt")
    began = time.monotonic()
    end = harness.stopped(launch)
    assert (end.exit_code, end.noticed, end.done) == (0, True, True)
    reports = harness.reports(Saved | SavesAtNotice | Ended, launch)
    assert [type(seen) for seen in reports[-3:]] == [SavesAtNotice, Saved, Ended]
    assert len(harness.reports(Saved, launch)) <= (time.monotonic() - began) / REPORT_EVERY + 5


def test_a_resubmitted_job_has_the_first_ones_folder_and_counts_on_from_its_attempts(harness):
    first = harness.start('echo kept > "$FAIRGPU_CHECKPOINT_DIR/step"')
    harness.ended(first)
    script = 'cat "$FAIRGPU_CHECKPOINT_DIR/step"; echo $FAIRGPU_ATTEMPT'
    assert harness.output(script, first_job=first.id.job, earlier_attempts=2) == "kept\n3\n"
