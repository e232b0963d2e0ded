"""The Governor alone, on a real Slurm. Every job is submitted, and every guard tried, as an ordinary user."""

import shlex
import subprocess
import sys
import threading
import time

import pytest

from fairgpu.core.model import Outcome, State
from fairgpu.executors.base import Declined, Ended, Paused, Prepared, Running, Stalled
from fairgpu.executors.slurm import commands, obstacles
from fairgpu.executors.slurm.annotations import to_twin
from fairgpu.executors.slurm.gate import Gate
from fairgpu.executors.slurm.history import read_past
from fairgpu.executors.slurm.queue import read_job, read_jobs
from fairgpu.executors.slurm.reading import read_partitions
from tests.slurm.driver import Driver
from tests.support.slurm import ANNOUNCED, SlurmCluster, needs_database
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("gate")

TWIN = "h100-fairgpu"
CONF = f"""
PartitionName={TWIN} Nodes=node[1-2] State=DOWN Alternate=h100 MaxTime=7-0
PartitionName=other Nodes=node[1-2] State=DOWN
KillWait=4
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1
JobFileAppend=1
"""


@pytest.fixture(scope="module")
def cluster():
    cluster = SlurmCluster(CONF)
    yield cluster
    cluster.close()


@pytest.fixture
def slurm(cluster):
    set_states(cluster, "DOWN", "DOWN")
    with cluster.entered():
        yield cluster
    cluster.cancel_all()


@pytest.fixture
def drivers(slurm, tmp_path, monkeypatch):
    """Each call starts a server."""
    monkeypatch.setattr("fairgpu.executors.slurm.runs.RECORD_LAG", 30)  # The database may be starved of CPU.
    made = []
    yield lambda: made.append(Driver(tmp_path)) or made[-1]
    for each in made:
        each.close()


@pytest.fixture
def driver(drivers):
    return drivers()


def set_states(slurm, home, twin):
    slurm.out(
        "root", f"scontrol update PartitionName=h100 State={home}; scontrol update PartitionName={TWIN} State={twin}"
    )


def twin_state():
    return read_partitions()[TWIN].state


def is_home(id, partitions=("h100",)):
    job = read_job(id)
    return job.state == "PENDING" and job.partitions == partitions and not job.admin_comment and job


def once_before(monkeypatch, method, action):
    """Have something happen at one exact point of a round."""
    original, actions = getattr(Gate, method), [action]

    def wrapper(*arguments):
        if actions:
            actions.pop()()
        return original(*arguments)

    monkeypatch.setattr(Gate, method, wrapper)


def test_only_the_chosen_jobs_start_and_on_the_chosen_nodes(slurm, driver):
    chosen = slurm.sbatch("ada", "--gres=gpu:2 -N1-2 -c2 --mem=1G")
    failing = slurm.sbatch("ada", "--gres=gpu:1", "exit 3")
    array = slurm.sbatch("bo", "--gres=gpu:1 --array=0-3", "true")
    gang = slurm.sbatch("bo", "-N2 --gres=gpu:1", "srun true")
    direct = slurm.sbatch("bo", f"-p {TWIN}")
    both = slurm.sbatch("bo", f"-p h100,{TWIN}")
    slurm.run("bo", f"scontrol update JobId={array}_1 Partition={TWIN}")
    assert slurm.run("bo", f"scontrol update JobId={direct} AdminComment=forged").returncode

    first = driver.start(chosen, "node2")
    second, third = driver.start(failing, "node1"), driver.start(f"{array}_2", "node1")
    fourth = driver.start(gang, "node1", "node2")

    ((node, held),) = driver.wait(Running, first).held.items()
    assert (node, len(held.gpus), held.millicpus, held.memory) == ("node2", 2, 2000, 1 << 30)
    assert driver.wait(Running, fourth).held.keys() == {"node1", "node2"}
    end = driver.wait(Ended, second)
    assert (end.exit_code, end.outcome, end.fate, end.noticed) == (3, Outcome.FAILED, State.FAILED, False)
    assert driver.wait(Running, second).held.keys() == {"node1"}
    assert driver.wait(Ended, third).fate is driver.wait(Ended, fourth).fate is State.SUCCEEDED
    eventually(lambda: twin_state() == "DOWN")
    waiting = {id for id, job in read_jobs().items() if job.state == "PENDING" and TWIN not in job.partitions}
    assert waiting == {direct, both, f"{array}_0", f"{array}_1", f"{array}_3"}
    slurm.out("ada", f"scontrol update JobId={chosen} JobName=renamed Comment=mine")
    slurm.out("root", f"scontrol update JobId={chosen} TimeLimit=2-0")


def test_an_array_that_is_sent_to_the_twin_comes_home_in_one_piece(slurm, driver):
    array = slurm.sbatch("bo", f"-p {TWIN} --array=0-499")
    eventually(lambda: is_home(f"{array}_499"))
    assert slurm.out("root", f"squeue -h -j {array} -o '%i %P'") == f"{array}_[0-499] h100"


def test_what_slurm_adds_at_a_start_is_not_taken_for_the_owners_edit(slurm, driver):
    job = slurm.sbatch("ada", "--exclusive", "sleep 1")
    assert driver.wait(Ended, driver.start(job, "node1")).fate is State.SUCCEEDED


def test_a_job_that_is_requeued_and_held_comes_home(slurm, driver):
    job = slurm.sbatch("ada", "-x node2", ANNOUNCED)
    driver.wait(Running, driver.start(job, "node1"))
    slurm.await_script("ada", job)
    slurm.out("ada", f"scontrol requeuehold State=SpecialExit {job}")
    home = eventually(lambda: is_home(job))
    assert (home.priority, home.required_nodes, home.excluded_nodes) == (0, (), ("node2",))


def test_nothing_is_moved_until_the_handles_are_committed(slurm, driver):
    job, driver.commits = slurm.sbatch("ada", ""), False
    id = driver.start(job, "node1")
    assert driver.wait(Prepared, id).handles == ("0",)
    driver.stop(id)
    end = driver.wait(Ended, id)
    assert (end.launched, end.fate) == (False, State.QUEUED)
    assert is_home(job)


def test_srun_is_told_why_it_waits_and_then_runs(slurm, driver):
    command = slurm.command("ada", "timeout 90 srun --gres=gpu:1 printenv SLURMD_NODENAME")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as srun:
        (job,) = eventually(lambda: slurm.out("ada", "squeue -h -o %i")).split()
        for reason in "Bo goes first.", "Cy goes first.":
            driver.explain({job: reason})
            eventually(lambda reason=reason: reason in read_job(job).comment)
        assert driver.wait(Ended, driver.start(job, "node2")).fate is State.SUCCEEDED
        output = srun.stdout.read()
    assert output.endswith("node2\n")
    assert "Bo goes first." in output
    assert "Cy goes first." not in output


def test_reasons_follow_the_owners_comments_and_leave_at_the_start(slurm, driver):
    text = """it's "mine" $HOME; x=1"""
    job, array, watched = slurm.sbatch("ada", ""), slurm.sbatch("ada", "--array=0-9"), slurm.sbatch("bo", "-p other")
    tasks = [f"{array}_{index}" for index in range(10)]
    driver.explain({watched: "No.", job: "It waits."} | {task: f"Task {task} waits." for task in tasks})
    eventually(lambda: read_job(job).comment == "[fairgpu: It waits.]")
    slurm.out("ada", f'scontrol update JobId={job} Comment="$(cat)"', input=text)
    eventually(lambda: read_job(job).comment == f"{text} [fairgpu: It waits.]")
    assert slurm.out("root", f"squeue -h -j {array} -o '%i %k'") == f"{array}_[0-9] [fairgpu: Task {array}_0 waits.]"
    driver.wait(Running, driver.start(job, "node1"))
    assert (read_job(job).comment, read_job(watched).comment) == (text, "")


def test_a_comment_does_not_split_an_array_whose_task_is_about_to_start(slurm, driver):
    array, driver.commits = slurm.sbatch("ada", "--array=0-9"), False
    driver.wait(Prepared, driver.start(f"{array}_0", "node1"))
    driver.explain({f"{array}_{index}": "It waits." for index in range(1, 10)})
    eventually(lambda: read_job(f"{array}_9").comment)
    assert slurm.out("root", f"squeue -h -j {array} -o %i") == f"{array}_[0-9]"


def test_a_job_that_requeues_itself_comes_home_as_it_was_and_runs_again(slurm, driver):
    script = 'echo run; [ -n "$SLURM_RESTART_COUNT" ] || { sleep 1; scontrol requeue $SLURM_JOB_ID; sleep 60; }'
    job = slurm.sbatch("ada", "-p h100,other -x node1 --gres=gpu:1 -o again.out", script)
    slurm.out("root", f"scontrol update JobId={job} 'AdminComment=ticket 7'")
    first = driver.start(job, "node2")
    end = driver.wait(Ended, first)
    assert (end.outcome, end.fate, end.noticed) == (Outcome.REQUEUED, State.QUEUED, False)
    eventually(lambda: TWIN not in read_job(job).partitions)
    home = read_job(job)
    assert (set(home.partitions), home.required_nodes, home.excluded_nodes) == ({"h100", "other"}, (), ("node1",))
    assert home.admin_comment == "ticket 7"

    second = driver.start(job, "node2")
    assert driver.wait(Ended, second).fate is State.SUCCEEDED
    assert driver.find(Prepared, second).handles == ("1",)
    assert slurm.path("/home/ada/again.out").read_text().count("run\n") == 2


def test_a_stop_gives_notice_and_ends_with_the_job_back_home(slurm, driver):
    script = "trap 'echo saved; exit 0' USR1; echo ready; sleep 600 & wait"
    job = slurm.sbatch("ada", "--gres=gpu:1 -o stopped.out", f"#SBATCH --signal=B:USR1@30\n{script}")
    id, output = driver.start(job, "node1", grace=20), slurm.path("/home/ada/stopped.out")
    eventually(lambda: output.exists() and output.read_text())
    driver.stop(id)
    end = driver.wait(Ended, id)
    assert (end.noticed, end.exit_code, end.fate) == (True, 0, State.QUEUED)
    assert "saved" in output.read_text()
    assert eventually(lambda: is_home(job)).eligible <= time.time()


def test_a_heterogeneous_job_starts_whole(slurm, driver):
    job = slurm.sbatch("ada", "--gres=gpu:1 : --gres=gpu:2")
    held = driver.wait(Running, driver.start(job, "node2", "node1")).held
    assert {node: len(each.gpus) for node, each in held.items()} == {"node2": 1, "node1": 2}


def test_a_start_that_slurm_refuses_holds_up_no_other_and_is_undone(slurm, driver, monkeypatch):
    hog, squeezed = slurm.sbatch("bo", "--gres=gpu:4"), slurm.sbatch("ada", "--gres=gpu:1 -w node1")
    later, held = slurm.sbatch("ada", "--begin=now+100"), slurm.sbatch("ada", "--hold")
    begins = read_job(later).eligible
    driver.wait(Running, driver.start(hog, "node1"))
    with monkeypatch.context() as patch:
        patch.setattr(obstacles, "patience", lambda *_: 600)
        ids = [driver.start(job, "node1") for job in (squeezed, later, held)]
        driver.wait(Declined, ids[1])
        eventually(lambda: read_job(squeezed).reason == "Resources")
        driver.wait(Running, driver.start(slurm.sbatch("bo", ""), "node2"))
    messages = [driver.wait(Declined, id).message for id in ids]
    assert "(Resources)" in messages[0]
    assert "--begin" in messages[1]
    assert "held" in messages[2]
    assert is_home(squeezed).required_nodes == ("node1",)
    assert is_home(later).eligible == begins > time.time()
    assert is_home(held).priority == 0


@needs_database
def test_a_limit_that_shows_only_at_a_start_keeps_like_jobs_back(slurm, driver, monkeypatch):
    array, other = slurm.sbatch("cy", "--array=0-1 --gres=gpu:1"), slurm.sbatch("bo", "--gres=gpu:1")
    monkeypatch.setattr(obstacles, "patience", lambda parts, _: 0 if "Minutes" in parts[0].reason else 10)
    limit = "sacctmgr -i modify user cy set GrpTRESMins=gres/gpu={}"
    slurm.out("root", limit.format(0))
    try:
        eventually(lambda: "gres/gpu=0(" in slurm.out("root", "scontrol show assoc_mgr flags=assoc users=cy"))
        assert "Minutes" in driver.wait(Declined, driver.start(f"{array}_0", "node1")).message
    finally:
        slurm.out("root", limit.format(-1))
    eventually(lambda: other in driver.cluster.jobs)
    assert driver.refusals.reached(driver.cluster).keys() == {f"{array}_0", f"{array}_1"}


@pytest.mark.parametrize("edit", ["Gres=gpu:4", "TimeLimit=60", "ReqNodeList=node2 ExcNodeList=", "MinMemoryNode=9000"])
def test_a_job_that_is_edited_after_the_plan_does_not_start(slurm, driver, monkeypatch, edit):
    job = slurm.sbatch("ada", "--gres=gpu:1 --time=5 --mem=1G")
    admit = Gate.admit

    def admit_and_edit(gate, moves):
        complaint = admit(gate, moves)
        slurm.run("ada", f"scontrol update JobId={job} {edit}")
        return complaint

    monkeypatch.setattr(Gate, "admit", admit_and_edit)
    assert driver.wait(Declined, driver.start(job, "node1")).message == obstacles.EDITED
    assert is_home(job).required_nodes == (("node2",) if "node2" in edit else ())


def test_a_job_that_slips_into_the_twin_is_sent_home_before_the_gate_opens(slurm, driver, monkeypatch):
    job, slipped = slurm.sbatch("ada", ""), []

    def slip_in():
        slipped.append(slurm.sbatch("bo", f"-p {TWIN}"))
        assert read_job(slipped[0]).partitions == (TWIN,)

    once_before(monkeypatch, "open", slip_in)
    driver.wait(Running, driver.start(job, "node1"))
    assert is_home(slipped[0]).restarts == 0


def test_a_stream_of_jobs_to_the_twin_neither_starts_nor_keeps_the_gate_closed(slurm, driver, monkeypatch):
    strays, done = [], threading.Event()

    def submit():
        strays.append(slurm.sbatch("bo", f"-p {TWIN}"))

    def stream():
        while not done.is_set():
            submit()

    # Besides the stream, one more comes before each reading.
    monkeypatch.setattr("fairgpu.executors.slurm.starts.read_partitions", lambda: submit() or read_partitions())
    (user := threading.Thread(target=stream)).start()
    try:
        for node in "node1", "node2":
            driver.wait(Running, driver.start(slurm.sbatch("ada", ""), node))
    finally:
        monkeypatch.undo()
        done.set()
        user.join()
    eventually(lambda: all(job.partitions == ("h100",) for job in read_jobs(strays).values()))
    assert {(job.state, job.restarts) for job in read_jobs(strays).values()} == {("PENDING", 0)}


def test_runs_that_cheat_while_the_gate_is_open_are_requeued(slurm, driver, monkeypatch):
    jumper, grower = slurm.sbatch("bo", "", ANNOUNCED), slurm.sbatch("ada", "--gres=gpu:1")
    driver.wait(Running, driver.start(jumper, "node2"))
    slurm.await_script("bo", jumper)
    eventually(lambda: twin_state() == "DOWN")

    def cheat():
        slurm.out("bo", f"scontrol requeue {jumper}")
        eventually(lambda: read_job(jumper).state == "PENDING")
        slurm.run("ada", f"scontrol update JobId={grower} Gres=gpu:4")
        slurm.run("bo", f"scontrol update JobId={jumper} StartTime=now+2")
        set_states(slurm, "DOWN", "DRAIN")
        eventually(lambda: read_job(jumper).state == read_job(grower).state == "RUNNING")

    once_before(monkeypatch, "open", cheat)
    id = driver.start(grower, "node1")
    assert driver.wait(Ended, id).fate is State.QUEUED
    assert eventually(lambda: is_home(grower)).restarts == 1
    assert eventually(lambda: is_home(jumper)).restarts == 2


def test_a_node_on_which_a_job_is_ending_stalls_a_start(slurm, driver):
    stubborn, job = slurm.sbatch("bo", "", ANNOUNCED), slurm.sbatch("ada", "")
    first = driver.start(stubborn, "node1")
    slurm.await_script("bo", stubborn)
    slurmd = f"$(cat {slurm.conf.parent}/run/slurmd-node1.pid)"
    slurm.out("root", f"kill -STOP {slurmd}")  # The job cannot finish ending until its node goes on.
    try:
        slurm.out("bo", f"scancel {stubborn}")
        second = driver.start(job, "node1")
        assert f"node1 until job {stubborn}" in driver.wait(Stalled, second).message
    finally:
        slurm.out("root", f"kill -CONT {slurmd}")
    end = driver.wait(Ended, first)
    assert (read_job(stubborn).state, end.fate) == ("CANCELLED", State.CANCELLED)
    driver.wait(Running, second)


def test_updates_that_are_lost_or_report_failure_do_no_harm(slurm, driver, monkeypatch):
    job, run, faults = slurm.sbatch("ada", ""), commands.run, ["hangs", "lost", "applied", "applied"]

    def faulty(*words, input="", **options):
        if "update " not in input or not faults:
            return run(*words, input=input, **options)
        if (fault := faults.pop(0)) == "hangs":
            run(*words, input=input.partition("\n")[0] + "\n", **options)
            raise commands.Unavailable("Slurm did not answer")
        if fault == "applied":
            run(*words, input=input, **options)
        raise commands.Refused("Resource temporarily unavailable")

    monkeypatch.setattr(commands, "run", faulty)
    driver.wait(Running, driver.start(job, "node1"))
    assert not faults
    eventually(lambda: twin_state() == "DOWN")


@pytest.mark.parametrize("left", ["DOWN", "INACTIVE", "DRAIN"])
def test_a_new_server_tidies_what_a_dead_one_left(slurm, drivers, left):
    planned, abandoned = slurm.sbatch("ada", "--begin=now+2"), slurm.sbatch("bo", "-w node1 --hold")
    moves = [{"JobId": id, **to_twin(read_job(id), TWIN, ["node1"], ["node2"])} for id in (planned, abandoned)]
    eventually(lambda: Gate("h100").admit(moves) is not None and not is_home(planned) and not is_home(abandoned))
    set_states(slurm, "DOWN", left)
    driver = drivers()
    driver.wait(Running, driver.start(planned, "node1", handles=("0",)))
    home = eventually(lambda: is_home(abandoned))
    assert (home.required_nodes, home.excluded_nodes) == (("node1",), ())
    eventually(lambda: twin_state() == "DOWN")


@pytest.mark.parametrize(("is_clear", "state"), [(True, "DRAIN"), (False, "INACTIVE")])
def test_the_gate_closes_when_the_server_is_killed(slurm, is_clear, state):
    script = (
        f"from {Gate.__module__} import Gate; g = Gate('h100'); g.state = 'DOWN'; g.open(lambda: {is_clear}); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as server:
        eventually(lambda: twin_state() == state)
        server.kill()
    eventually(lambda: twin_state() == "DOWN")


@needs_database
def test_an_attempt_that_ran_while_the_server_was_down_is_not_started_again(slurm, drivers):
    job, before = slurm.sbatch("ada", "--gres=gpu:2", ANNOUNCED), drivers()
    id = before.start(job, "node1")
    before.wait(Running, id)
    before.close()
    slurm.await_script("ada", job)
    slurm.out("ada", f"scontrol requeue {job}")

    after = drivers()
    end = after.wait(Ended, after.repeat(before.launches[id]))
    assert (end.outcome, end.fate) == (Outcome.REQUEUED, State.QUEUED)
    running, run = after.find(Running, id), read_past([job], after.cluster.config)[job].runs[0]
    assert len(running.held["node1"].gpus) == 2
    assert (after.moment(running), after.moment(end)) == (run.started, run.ended)
    assert eventually(lambda: is_home(job)).restarts == 1


@needs_database
def test_an_attempt_that_slurm_has_forgotten_gets_its_true_end(slurm, driver, monkeypatch):
    job = slurm.sbatch("ada", "--gres=gpu:2", "exit 7")
    monkeypatch.setattr("fairgpu.executors.slurm.runs.read_jobs", lambda _: {})
    id = driver.start(job, "node1")
    end = driver.wait(Ended, id)
    assert (end.exit_code, end.outcome, end.fate) == (7, Outcome.FAILED, State.FAILED)
    assert len(driver.find(Running, id).held["node1"].gpus) == 2


def test_a_round_in_flight_does_not_undo_a_release(slurm, driver, monkeypatch):
    job, other = slurm.sbatch("ada", ""), slurm.sbatch("bo", "")
    once_before(monkeypatch, "admit", lambda: set_states(slurm, "UP", "UP"))
    driver.start(job, "node1")
    eventually(lambda: read_job(job).state == read_job(other).state == "RUNNING")
    eventually(lambda: driver.find((Running, Declined)) and twin_state() == "UP")
    assert read_partitions()["h100"].state == "UP"


def test_a_server_without_the_rights_pauses(slurm, drivers, monkeypatch):
    run = commands.run

    def as_ada(*words, **options):
        return run(*slurm.command("ada", shlex.join(words)), **options)

    with monkeypatch.context() as patch:
        patch.setattr(commands, "run", as_ada)
        patch.setattr("fairgpu.executors.slurm.starts.RETRY", 0.2)
        driver = drivers()
        assert "AdminLevel=Administrator" in eventually(lambda: driver.find(Paused)).reason
    driver.governor.govern(())
    eventually(lambda: Paused(None) in driver.seen)
