"""A lab on a governed Slurm, whose people type only what they always have.

The tests share one server. The everyday cases run side by side in three partitions, then come the faults, which affect
the whole cluster, and the last test compares everything that ran with sacct.
"""

import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from fairgpu import Client, NotFound
from tests.slurm.sacct import assert_usage_is_equal, runs, until
from tests.support.slurm import SlurmCluster, needs_database

pytestmark = [pytest.mark.xdist_group("slurm-governing"), needs_database]

POLICY = "policy: {window: 1h, max_min_runtime: 3s, preemption_margin: 1s, debug_runtime: 0, max_unsaved: 0}"
RIVALRY = 60  # The shares are judged after so many GPU-seconds.
HOG = """
#SBATCH --nodes=2 --gres=gpu:4 --time=60 --signal=B:USR1@60 --output=hog.out
if [ -e checkpoint ]; then echo "resumed from $(cat checkpoint)"; exit; fi
trap 'echo 41 >checkpoint; echo saved; exit 0' USR1
echo started
sleep 600 & wait
"""
SWEEP = """
import os, submitit

def train(rate):
    return rate * 2, len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))

executor = submitit.AutoExecutor("sweep")
executor.update_parameters(timeout_min=10, gpus_per_node=2, slurm_partition="h100", slurm_array_parallelism=2)
print([job.result() for job in executor.map_array(train, [1, 2, 3])])
"""


@pytest.fixture(scope="module")
def cluster():
    with closing(SlurmCluster("MinJobAge=4", more_nodes="a100 l40 l40")) as cluster:
        cluster.out("root", "sacctmgr -i add account speech && sacctmgr -i add user cy account=speech")
        (cluster.folder / "fairgpu.yaml").write_text(POLICY)
        serve(cluster)
        cluster.out("root", f"for name in {' '.join(CASES)}; do fairgpu slurm govern $name --yes || exit; done")
        yield cluster


@pytest.fixture(scope="module")
def outcomes(cluster):
    """Each partition's cases take turns on a thread of their own."""

    def run(case, partition):
        try:
            case(cluster)
        finally:
            cluster.run("root", f"squeue -h -p {partition},{partition}-fairgpu -o %F | sort -u | xargs -r scancel")

    with ExitStack() as stack:
        threads = {partition: stack.enter_context(ThreadPoolExecutor(1)) for partition in CASES}
        return {case: threads[name].submit(run, case, name) for name, cases in CASES.items() for case in cases}


@pytest.fixture
def slurm(cluster):
    yield cluster
    print(cluster.log)
    cluster.cancel_all()
    assert not re.search("level=error|Traceback|out of turn", cluster.log)


def serve(slurm):
    slurm.serve(f"--config {slurm.folder}/fairgpu.yaml")


def ours(slurm, job):
    """What the server knows of a job, without the cost of starting its command."""
    with Client(home=slurm.home) as client:
        try:
            return client.job(job)
        except NotFound:
            return {"state": None}


def running(slurm, job):
    """Wait until it runs, and return its nodes."""
    until(lambda: slurm.field(job, "State") == "RUNNING")
    return slurm.field(job, "NodeList")


def completed(slurm, job, tasks=1):
    """Wait until it has succeeded, and return its runs."""

    def found():
        done = runs(slurm, job)
        return [run.state for run in done].count("COMPLETED") == tasks and done

    return until(found)


def explained(slurm, job, words):
    """Wait until its comment gives this reason, and return the comment."""
    until(lambda: re.search(rf"\[fairgpu: .*{words}.*\]$", slurm.field(job, "Comment")))
    assert slurm.field(job, "State") == "PENDING"
    return slurm.field(job, "Comment")


def text(slurm, file):
    return path.read_text() if (path := slurm.path(f"/home/{file}")).exists() else ""


def a_two_node_srun_displaces_a_hog_which_resumes_before_its_dependant_starts(slurm):
    hog = slurm.sbatch("bo", "", HOG)
    dependant = slurm.sbatch("bo", f"--dependency=afterok:{hog}", "cp hog.out seen")
    until(lambda: text(slurm, "bo/hog.out"))
    rank = "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES; until [ -e go ]; do sleep 0.2; done"
    with subprocess.Popen(
        slurm.command("ada", f"srun -N2 --gres=gpu:4 -t 10 sh -c '{rank}'"), stdout=subprocess.PIPE, text=True
    ) as srun:
        try:
            until(lambda: slurm.out("ada", "squeue -h --me -t R -n sh"))
            explained(slurm, dependant, f"waits for job {hog} to succeed")
            assert [slurm.field(hog, name) for name in ("State", "RestartCnt")] == ["PENDING", "1"]
            assert text(slurm, "bo/checkpoint") == "41\n"
        finally:
            slurm.path("/home/ada/go").touch()
            output = srun.communicate(timeout=60)[0]
    assert srun.returncode == 0 and sorted(output.splitlines()) == ["node1 0,1,2,3", "node2 0,1,2,3"]

    completed(slurm, dependant)
    assert re.findall("(?m)^(?:started|saved|resumed.*)$", text(slurm, "bo/seen")) == [
        *("started", "saved", "resumed from 41")
    ]
    first, second = slurm.json("bo", f"show {hog}")["attempts"]
    assert (first["outcome"], second["outcome"]) == ("preempted", "completed")
    assert ours(slurm, first["displaced_by"])["user"] == "ada"


def submitit_salloc_arrays_and_uneven_requests_run_unchanged(slurm):
    with ThreadPoolExecutor() as pool:
        sweep = pool.submit(slurm.out, "ada", "python -", input=SWEEP)
        salloc = pool.submit(slurm.run, "ada", "salloc -N2 --gres=gpu:1 srun sh -c 'echo $SLURMD_NODENAME; exit 7'")
        array = slurm.sbatch("ada", "--array=1-3%1 --gres=gpu:1", "echo in >>turns; sleep 0.3; echo out >>turns")
        after = slurm.sbatch("ada", f"--dependency=afterok:{array} --gpus=6", "cp turns seen; sleep 1")
        assert sweep.result().splitlines()[-1] == "[(2, 2), (4, 2), (6, 2)]"
        assert (salloc.result().returncode, sorted(salloc.result().stdout.split())) == (7, ["node1", "node2"])
    (run,) = completed(slurm, after)
    assert text(slurm, "ada/seen").split() == ["in", "out"] * 3
    (attempt,) = slurm.json("ada", f"show {after}")["attempts"]
    assert run.gpus == sum(len(slot["gpus"]) for slot in attempt["slots"]) == 6
    assert slurm.json("ada", f"show {array}_2")["state"] == "succeeded"
    assert f'event="job finished" job={array}_2 ' in slurm.log


def a_job_that_waits_says_why_and_holds_up_no_other(slurm):
    slurm.out("root", "scontrol update NodeName=node5 AvailableFeatures=ib ActiveFeatures=ib")
    slurm.out("root", "fairgpu budget archive speech --reason Over")
    name = "a|b\n999|bo|RUNNING| JobId=998 $(touch pwned) <b>\N{SNOWMAN}"
    unfunded = slurm.sbatch("cy", "-p l40 -A speech --gres=gpu:1", "true")
    huge = slurm.sbatch("ada", "-p l40 --hold --gres=gpu:4")  # sbatch itself would refuse 9 GPUs.
    slurm.out("ada", f"scontrol update JobId={huge} Gres=gpu:9 && scontrol release {huge}")
    held = slurm.sbatch("ada", "-p l40 --hold -x node5 --gres=gpu:1", "echo $SLURM_JOB_NODELIST >held")
    first = slurm.sbatch("ada", f"-p l40 --constraint=ib --gres=gpu:4 -J {shlex.quote(name)}")
    second = slurm.sbatch("ada", "-p l40 -w node5 --gres=gpu:1 --comment='my own'")
    assert running(slurm, first) == "node5"
    assert slurm.out("bo", "srun -p l40 -w node5 printenv SLURMD_NODENAME") == "node5"  # It needs no GPU.

    assert explained(slurm, second, "node5").startswith("my own [fairgpu: ")
    assert "node5" in slurm.json("ada", f"why {second}")["reason"]
    explained(slurm, unfunded, "speech")
    explained(slurm, huge, "9 GPUs")
    assert ours(slurm, held)["held"] and not ours(slurm, held)["attempts"]
    shown = slurm.json("ada", f"show {first}")
    assert (shown["id"], shown["user"], shown["budget"]) == (int(first), "ada", "vision")
    assert shown["name"].startswith("a|b") and shown["name"].endswith("$(touch pwned) <b>\N{SNOWMAN}")

    assert slurm.run("bo", f"fairgpu cancel {first}").returncode and slurm.field(first, "State") == "RUNNING"
    slurm.out("ada", f"scontrol release {held}; fairgpu cancel {first}")
    slurm.out("root", "fairgpu budget set speech --share 1 --reason Back")
    assert running(slurm, second) == "node5" and slurm.field(second, "Comment") == "my own"
    assert completed(slurm, unfunded)[0].account == "speech"
    assert until(lambda: text(slurm, "ada/held")) == "node4\n"
    assert [run.state for run in runs(slurm, first)] == ["CANCELLED"] and slurm.field(huge, "State") == "PENDING"


def drains_go_through_slurms_node_states(slurm):
    job = slurm.sbatch("ada", "-p l40 --gres=gpu:1")
    (other,) = {"node4", "node5"} - {node := running(slurm, job)}
    slurm.out("root", f"fairgpu node drain {node} --reason 'bad fan'")
    until(
        lambda: re.fullmatch("drained fairgpu: .*bad fan.*", slurm.out("bo", f"sinfo -h -n {node} -p l40 -o '%T %E'"))
    )
    assert running(slurm, job) == other and slurm.field(job, "RestartCnt") == "1"

    slurm.out("root", f"scontrol update NodeName={other} State=DRAIN Reason=theirs")
    waiting = slurm.sbatch("ada", "-p l40 --gres=gpu:1")
    explained(slurm, waiting, "")
    slurm.out("root", f"fairgpu node resume {node}")
    assert running(slurm, waiting) == node and slurm.field(job, "State") == "RUNNING"
    slurm.out("root", f"scontrol update NodeName={other} State=RESUME")


def two_users_plain_jobs_converge_on_their_shares(slurm):
    def received():
        """Only the first runs count, while both still have jobs waiting."""
        seconds = {"ada": 0, "bo": 0}
        for run in runs(slurm):
            if run.partition.startswith("a100") and sum(seconds.values()) < RIVALRY:
                if run.end is None:
                    return None
                seconds[run.user] += run.end - run.start
        return sum(seconds.values()) >= RIVALRY and seconds

    loop = f"for _ in $(seq {RIVALRY // 2}); do sbatch --parsable -H -p a100 --gres=gpu:1 -t 10 --wrap 'sleep 2'; done"
    # Bo has the smaller share, and would win by coming first. The hold keeps Bo from running while Ada has no jobs.
    ids = [slurm.out(user, loop).split() for user in ("bo", "ada")]
    slurm.out("root", f"scontrol release {','.join(map(','.join, zip(*ids, strict=True)))}")
    seconds = until(received)
    assert seconds["ada"] / sum(seconds.values()) == pytest.approx(0.75, abs=0.08), seconds


CASES = {
    "h100": [
        a_two_node_srun_displaces_a_hog_which_resumes_before_its_dependant_starts,
        submitit_salloc_arrays_and_uneven_requests_run_unchanged,
    ],
    "l40": [a_job_that_waits_says_why_and_holds_up_no_other, drains_go_through_slurms_node_states],
    "a100": [two_users_plain_jobs_converge_on_their_shares],
}


@pytest.mark.parametrize("case", [case for cases in CASES.values() for case in cases])
def test_everyday_case(outcomes, slurm, case):
    outcomes[case].result()


def test_it_survives_a_reconfigure_a_restart_and_a_hang_of_the_controller(slurm):
    def is_paused():
        return "Slurm did not answer" in (ours(slurm, barred)["reason"] or "") + (ours(slurm, waiting)["reason"] or "")

    pid = f"$(cat {slurm.conf.parent}/run/slurmctld.pid)"
    steady, waiting = (slurm.sbatch("ada", "-w node1 --gres=gpu:4") for _ in range(2))
    barred = slurm.sbatch("bo", "--gres=gpu:1 --comment='fairgpu: sparre'")  # Plain Slurm would start it.
    running(slurm, steady)
    for command in "scontrol reconfigure", f"kill {pid}; tail -s 0.1 --pid {pid} -f /dev/null; slurmctld":
        slurm.out("root", f"{command} </dev/null &>/dev/null")
        assert slurm.out("bo", "srun --gres=gpu:1 printenv SLURM_JOB_PARTITION") == "h100-fairgpu"
    slurm.out("root", f"kill -STOP {pid}")
    try:
        until(is_paused)
    finally:
        slurm.out("root", f"kill -CONT {pid}")
    assert slurm.out("bo", "srun --gres=gpu:1 printenv SLURM_JOB_PARTITION") == "h100-fairgpu"
    assert [run.state for run in runs(slurm, steady)] == ["RUNNING"] and not runs(slurm, barred)
    assert [attempt["outcome"] for attempt in ours(slurm, steady)["attempts"]] == ["running"]


def test_jobs_that_ended_and_aged_out_while_the_server_was_down_are_recorded(slurm):
    job = slurm.sbatch("cy", "--gres=gpu:2", "until [ -e go ]; do sleep 0.2; done; exit 3")
    cancelled = slurm.sbatch("cy", "--hold")
    until(lambda: (ours(slurm, job)["state"], ours(slurm, cancelled)["state"]) == ("running", "queued"))
    slurm.stop_server()
    try:
        slurm.out("cy", f"touch go; scancel {cancelled}")
        later = slurm.sbatch("cy", "--gres=gpu:1", "true")
        until(lambda: not {job, cancelled} & set(slurm.out("root", "squeue -h -a -t all -o %i").split()))
        assert slurm.field(later, "State") == "PENDING"
    finally:
        serve(slurm)
    until(lambda: (ours(slurm, job)["state"], ours(slurm, cancelled)["state"]) == ("failed", "cancelled"))
    assert ours(slurm, job)["exit_code"] == 3
    completed(slurm, later)


def test_our_usage_equals_that_of_sacct(slurm):
    slurm.cancel_all()
    assert_usage_is_equal(slurm)
