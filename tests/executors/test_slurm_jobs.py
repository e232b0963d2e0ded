"""Scripts for Slurm where tests/slurm cannot compare with the real one: in pods, and when they are stopped."""

import os
import sys
from pathlib import Path

import pytest

from fairgpu.errors import BadInput
from fairgpu.executors.base import AttemptId
from fairgpu.spec import JobSpec
from tests.support.cluster import lending_python
from tests.support.processes import is_alive
from tests.support.waiting import eventually

IDLE = "while :; do sleep 0.05; done"
PYTHON = Path(os.environ.get("FAIRGPU_TEST_OLD_PYTHON", sys.executable)).resolve()
TO_THE_TASKS = {"signal": "USR1", "slurm": {"warning": 100, "ntasks": 2}}
TO_THE_SCRIPT = {"signal": "USR1", "slurm": {"warning": 100, "warn_script": True}}


def trainer(signal):
    """Any other signal ends it unsaved."""
    return f"""sh -c 'trap "sleep 0.2; echo saved; exit 0" {signal}; echo ready; while :; do sleep 0.05 & wait; done'"""


@pytest.fixture
def pods(make_pods, tmp_path):
    volumes, mounts = lending_python(PYTHON)
    volumes.append({"name": "checkpoints", "hostPath": {"path": str(tmp_path / "shared"), "type": "DirectoryOrCreate"}})
    container = {"volumeMounts": mounts, "env": [{"name": "PATH", "value": f"/bin:{PYTHON.parent}"}]}
    return make_pods(pod_template={"spec": {"volumes": volumes, "containers": [container]}})


def sbatch(harness, text, slurm=None, **changes):
    return harness.start(command=("job.sh",), script=f"#!/bin/sh\n{text}\n", slurm=slurm or {}, **changes)


def lines(harness, launch, rank=0):
    """Without the remarks of shells and of srun, nor empty lines."""
    remarks = ("srun:", "Terminated", "User defined")
    return [line for line in harness.log(launch, rank).splitlines() if line and not line.startswith(remarks)]


def test_a_script_has_its_variables_commands_and_files_and_can_requeue_itself(direct, tmp_path):
    text = """
        was=$PWD; cd /dev; cd $SLURM_SUBMIT_DIR; [ $PWD = $was ] && echo job $SLURM_JOB_ID, run ${SLURM_RESTART_COUNT-0}
        [ -z "$SLURM_RESTART_COUNT" ] || exit 0
        for name in srun scontrol scancel squeue sbatch; do command -v $name; done | grep -c "^$FAIRGPU_SLURM/bin/"
        [ $(scontrol show hostnames) = $SLURMD_NODENAME ] && echo one host >&2
        srun -l sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS $CUDA_VISIBLE_DEVICES' | sort
        env | grep FAIRGPU_ENTRY
        scontrol requeue $SLURM_JOB_ID; sleep 600"""
    options = {"slurm": {"ntasks": 2, "gpus_per_task": "1", "error": "%j.err"}, "gpus": (0, 1), "output": "%j.out"}
    first = sbatch(direct, text, **options)
    assert direct.ended(first).requeue, direct.log(first)
    second = sbatch(direct, text, id=AttemptId(1, 2), **options)
    assert (direct.ended(second).exit_code, direct.ended(second).requeue) == (0, False)
    (output,), (errors,) = (tmp_path.rglob(name) for name in ("1.out", "1.err"))
    assert output.read_text().splitlines() == ["job 1, run 0", "5", "0: 0/2 0", "1: 1/2 1", "job 1, run 1"]
    assert errors.read_text().startswith("one host\n")


@pytest.mark.parametrize("output", [None, "%j.out", "shared.out"])
def test_a_report_fails_only_where_a_program_would_read_it(direct, output):
    text = "set -e; sinfo; squeue --me; scontrol show node; used=$(sacct) || echo no report; seff $SLURM_JOB_ID"
    launch = sbatch(direct, text, output=output)
    assert direct.ended(launch).exit_code == 0, direct.log(launch)
    assert "no report" in lines(direct, launch)


def test_each_attempt_has_an_empty_private_tmpdir(direct):
    text = "set -eu; cd $SLURM_TMPDIR; ls -A; stat -c %a . | tail -c 4; srun sh -c 'touch $SLURM_TMPDIR/made'; ls"
    for number in (1, 2):
        launch = sbatch(direct, text, id=AttemptId(1, number))
        assert (direct.ended(launch).exit_code, lines(direct, launch)) == (0, ["700", "made"])


@pytest.mark.parametrize("end", ["true", "chmod 500 data", "kill -9 $PPID"])
def test_the_tmpdir_is_deleted_however_the_script_ends(local, end):
    launch = sbatch(local, f"set -eu; cd $SLURM_TMPDIR; mkdir data; touch data/file; pwd; {end}")
    local.ended(launch)
    folder = Path(lines(local, launch)[0])
    assert folder.is_absolute() and not folder.exists()


@pytest.mark.parametrize("how", ["env", "inherited_env"])
def test_a_tmpdir_that_the_user_gives_is_used_and_kept(local, work, how):
    launch = sbatch(local, 'set -u; echo kept > "$SLURM_TMPDIR/file"', **{how: {"SLURM_TMPDIR": str(work)}})
    assert (local.ended(launch).exit_code, (work / "file").read_text()) == (0, "kept\n")


def test_every_array_has_slurms_variables_for_arrays_and_no_others(direct):
    seen = direct.output("env | grep ^SLURM | sort", array=(7, 4), indices="2-6:2%1")
    values = {"JOB_ID": 7, "TASK_COUNT": 3, "TASK_ID": 4, "TASK_MAX": 6, "TASK_MIN": 2, "TASK_STEP": 2}
    assert seen.split() == [f"SLURM_ARRAY_{name}={value}" for name, value in values.items()]


def test_at_a_stop_each_script_hears_what_it_asked_for(direct):
    steps = sbatch(direct, f"srun {trainer('USR1')}; echo copied home", **TO_THE_TASKS)
    text = f"{trainer('TERM')} &\ntrap 'kill $!; wait $!; echo ended with $?' USR1\necho trapped; wait $!"
    forward = sbatch(direct, text, gpus=(1,), **TO_THE_SCRIPT)
    plain = sbatch(direct, f"srun {trainer('TERM')}; echo next command", gpus=(2,))
    for launch, pattern in (steps, "ready\nready"), (forward, "ready"), (forward, "trapped"), (plain, "ready"):
        direct.printed(launch, pattern)
    for launch in steps, forward, plain:
        direct.stop(launch, "preempted for job 9")
    assert all(direct.ended(launch).noticed for launch in (steps, forward, plain))
    assert lines(direct, steps)[2:] == ["saved", "saved", "copied home"]
    assert lines(direct, forward)[2:] == ["saved", "ended with 0"]
    assert lines(direct, plain) == ["ready", "saved"]


def test_the_warning_comes_before_the_time_limit_and_only_once(local):
    text = f"trap 'echo warned' USR1; trap 'echo ended; exit' TERM; {IDLE}"
    launch = sbatch(local, text, signal="USR1", slurm={"warning": 1, "warn_script": True}, timeout=4)
    local.printed(launch, "warned")
    assert local.stopped(launch, "timed out").noticed
    assert lines(local, launch) == ["warned", "ended"]


def test_a_cancelled_job_whose_trap_submits_a_successor_gets_none(local):
    launch = sbatch(local, f"trap 'sbatch $0; exit $?' USR1; echo ready; {IDLE}", **TO_THE_SCRIPT)
    local.printed(launch, "ready")
    assert local.stopped(launch, "cancelled").exit_code == 1
    assert "this job was cancelled" in local.log(launch)


def test_tasks_that_ignore_a_stop_are_killed_at_the_end_of_the_grace(local):
    launch = sbatch(local, f"""srun sh -c 'trap "" USR1 TERM; echo $$; {IDLE}'""", grace=0.5, **TO_THE_TASKS)
    tasks = local.printed(launch, r"(\d+)\n(\d+)\n").groups()
    assert "Killed" in local.stopped(launch, "cancelled").message
    assert not any(map(is_alive, tasks))


@pytest.mark.parametrize("signal", ["KILL", "TERM"])
def test_an_srun_that_is_killed_leaves_no_process_and_frees_its_gpus(local, work, signal):
    task = "setsid sleep 600 & a=$!; env -i sleep 600 & echo $$ $a $!; wait"
    text = f"""srun sh -c '{task}' &
        until [ -e go ]; do sleep 0.05; done; kill -s {signal} $!; srun echo next step; {IDLE}"""
    launch = sbatch(local, text)
    pids = local.printed(launch, r"(\d+) (\d+) (\d+)\n").groups()
    (work / "go").touch()
    local.printed(launch, "next step")
    eventually(lambda: not any(map(is_alive, pids)))


def test_a_use_of_slurm_that_cannot_be_carried_out_is_never_a_success(local):
    launch = sbatch(local, "srun --task-prolog=setup echo ran; true")
    assert local.ended(launch).exit_code == 1
    assert "has no --task-prolog" in local.log(launch) and "ran" not in lines(local, launch)


def test_the_first_host_of_the_list_leads_to_the_first_pod(pods):
    text = """first=$(scontrol show hostnames | head -n 1); scontrol show hostnames | wc -l
        [ $first != $SLURMD_NODENAME ] || nc -l -p 5000 -e echo met &
        [ $SLURM_NODEID != $((SLURM_NNODES - 1)) ] || until nc $first 5000 2>/dev/null; do sleep 0.1; done
        wait"""
    alone, gang = sbatch(pods, text), sbatch(pods, text, slots={"node-1": (1,), "node-2": (1,)})
    assert [pods.ended(launch).exit_code for launch in (alone, gang)] == [0, 0]
    assert (lines(pods, alone), lines(pods, gang, rank=1)) == (["1", "met"], ["2", "met"])


def test_what_a_pod_cannot_do_stops_a_script_before_it_runs(make_pods):
    bare = make_pods()
    launch = sbatch(bare, "echo started")
    assert bare.ended(launch).exit_code == 126 and "needs python3" in bare.ended(launch).message
    assert "started" not in bare.log(launch)
    bare.executor.check(JobSpec.of(slurm={}, output="slurm-%j.out", script="# sbatch job.sh\necho 'use; sbatch it'"))
    with pytest.raises(BadInput, match="cannot call sbatch"):
        bare.executor.check(JobSpec.of(slurm={}, script="train && sbatch $0"))
    with pytest.raises(BadInput, match="--error would vanish"):
        bare.executor.check(JobSpec.of(slurm={"error": "%j.err"}))
