"""Stops on a real Slurm. All the cases run side by side, and whoever begins them is gone before they end."""

import json
from types import SimpleNamespace

import pytest

from tests.support.slurm import HAS_DATABASE, SlurmCluster, needs_database
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("slurm-stopping")

SERVER = """
import json, sys
from pathlib import Path
from fairgpu.executors.base import AttemptId, Launch
from fairgpu.executors.slurm.output.outputs import Outputs
from fairgpu.executors.slurm.stopping.stops import Stops
from fairgpu.spec import Payload, Request, Resources

def launch(number, reference, grace=30, attempt=1):
    request = Request("", "ada", "", 1, Resources(), 0)
    return Launch(AttemptId(number, attempt), request, Payload(reference=reference), {}, grace)

seen = []
stops, outputs = Stops(Path("/home/state")), Outputs(Path("/home/state"), seen.append)
"""
READY = "touch ready.$SLURM_JOB_NAME"
WAIT = f"{READY}; sleep 600 & wait"
ONCE = '[ -z "$SLURM_RESTART_COUNT" ] || exit 0'
ON_USR1 = "#SBATCH --signal=B:USR1@5\n"
TRAIN = """
import os, signal, sys, time

def save(*_):
    time.sleep(1)
    print("saved", flush=True)
    if "done" in sys.argv:
        print("fairgpu: done", flush=True)
    if "requeue" in sys.argv:
        os.system("scontrol requeue $SLURM_JOB_ID")
    sys.exit(0)

signal.signal(getattr(signal, sys.argv[1]), save)
open("ready." + os.environ["SLURM_JOB_NAME"], "w")
time.sleep(600)
"""
SUBMIT = """
import os, time, submitit

def work(name):
    if not os.environ.get("SLURM_RESTART_COUNT"):
        open("ready." + name, "w")
        time.sleep(600)
    return name

class Counter:
    def __call__(self, name):
        return work(name)

    def checkpoint(self, name):
        return submitit.helpers.DelayedSubmission(self, "resumed")

executor = submitit.SlurmExecutor("submitit")
executor.update_parameters(time=5)
print(executor.submit(work, "function").job_id, executor.submit(Counter(), "object").job_id)
"""
# Each case has its script, the options of sbatch, and a grace. Only jobs that sit out their grace have a short one.
CASES = {
    "plain": (f"{READY}; sleep 600", "", 600),
    "under_shell": ("python train.py SIGTERM\necho went on", "", 600),
    "step": ("srun python train.py SIGTERM\necho went on", "", 600),
    "step_done": ("srun python train.py SIGTERM done", "", 600),
    "finishing": (f"echo fairgpu: done; {READY}; until [ -e begun ]; do sleep .1; done; sleep 4", "-w node2", 600),
    "traps_term": (f"trap 'sleep 1; echo saved; exit 0' TERM; {WAIT}", "", 30),
    "deaf": (f"trap '' TERM; srun sleep 600 & {WAIT}", "", 1),
    "saves": (f"{ON_USR1}{ONCE}; trap 'until [ -e go ]; do sleep .1; done; echo saved; exit 0' USR1; {WAIT}", "", 600),
    "task": (f"{ON_USR1}{ONCE}; trap 'exit 3' USR1; {WAIT}", "--array=4", 600),
    "done": (f"{ON_USR1}trap 'echo fairgpu: done; exit 0' USR1; {WAIT}", "-o done.%u.%5j", 600),
    "flag": (f"trap 'echo saved; exit 0' USR2; {WAIT}", "--signal B:12@5", 600 if HAS_DATABASE else 1),
    "itself": ("#SBATCH --signal=USR1@5\nsrun python train.py SIGUSR1 requeue", "", 600),
    "cancelled": (f"{ON_USR1}trap 'scancel $SLURM_JOB_ID; sleep 600' USR1; {WAIT}", "", 600),
    "no_requeue": (f"#SBATCH --no-requeue\n{ON_USR1}trap 'echo saved; exit 0' USR1; {WAIT}", "", 600),
    "odd_signal": (f"#SBATCH --signal=B:28\ntrap 'echo saved; exit 0' WINCH; {WAIT}", "-w node2", 600),
    "unseen": (f"trap 'echo saved; exit 0' SIGUSR1; {WAIT}", "-w node2", 600),
    "chain": (f"{ON_USR1}trap 'sbatch -H -J next $0; exit 0' USR1; {WAIT}", "-w node2", 600),
    "chain_stays": (f"trap 'sbatch -H -J next $0' TERM; {WAIT}; sleep 600", "-w node2", 5),
    "chain_unused": (f"{ON_USR1}trap 'exit 0' USR1; {WAIT}; sbatch $0", "-w node2", 600),
    "x": (
        f"{ON_USR1}trap 'exit 0' USR1; touch ready.x; sleep 600 & wait",
        "-J 'x BatchHost=none' -o %N.x -w node2",
        600,
    ),
    "finished": (READY, "", 600),
    "other_run": (WAIT, "", 1),
    "parts": (f"#SBATCH -n1\n#SBATCH hetjob\n#SBATCH -n1\n{READY}; sleep 600", "", 5),
}
CONF = """
JobFileAppend=1
JobRequeue=0
MinJobAge=300
DependencyParameters=kill_invalid_depend
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
"""


def serve(cluster, code):
    return json.loads(cluster.out("root", "python -", input=SERVER + code) or "null")


def restart(cluster, *ids):
    """Lift the delay after a requeue, and wait for the jobs' end. Slurm refuses a start within a second of a run."""
    eventually(lambda: all(int(cluster.out("root", "date +%s")) > since(cluster, id) + 2 for id in ids))
    update = "".join(f"scontrol update JobId={id} StartTime=now;" for id in ids)
    eventually(lambda: cluster.run("root", update) and all(cluster.field(id, "State") == "COMPLETED" for id in ids))


def since(cluster, id):
    return int(cluster.out("root", f"SLURM_TIME_FORMAT=%s squeue -h -j {id} -O SubmitTime"))


@pytest.fixture(scope="module")
def cluster():
    cluster = SlurmCluster(CONF)
    yield cluster
    cluster.close()


@pytest.fixture(scope="module")
def run(cluster):
    home = cluster.path("/home/ada")
    (home / "train.py").write_text(TRAIN)
    ids = {name: cluster.sbatch("ada", f"-J {name} {flags}", script) for name, (script, flags, _) in CASES.items()}
    array, ids["task"] = ids["task"], ids["task"] + "_4"
    ids["function"], ids["object"] = cluster.out("ada", "python -", input=SUBMIT).split()
    cluster.out("ada", f"srun -J srun sh -c 'echo $SLURM_JOB_ID >srun.id; {READY}; exec sleep 600' &>srun.out &")
    conditions = {kind: f"{kind}:{ids['saves']}" for kind in ("afterok", "afterany", "afternotok")}
    conditions |= {"saves": "singleton", "array": f"afterok:{array}", "on_done": f"afterok:{ids['done']}"}
    conditions |= {"on_no_requeue": f"afterok:{ids['no_requeue']}"}
    waiting = {name: cluster.sbatch("ada", f"-J {name} -d {text}", "true") for name, text in conditions.items()}
    eventually(lambda: all((home / f"ready.{name}").exists() for name in [*ids, "srun"]), timeout=60)
    eventually(lambda: cluster.field(ids["finished"], "State") == "COMPLETED")
    ids["srun"] = (home / "srun.id").read_text().strip()

    graces = {name: case[2] for name, case in CASES.items()} | {"function": 1, "object": 600, "srun": 1}
    orders = [(number, id, graces[name], int(name == "other_run")) for number, (name, id) in enumerate(ids.items())]
    begin = f"for *order, restarts in {orders}: stops.begin(launch(*order), restarts, 'to make room')"
    serve(cluster, begin)
    (home / "begun").touch()

    # One stop loses its process in the grace, and gains a dependant.
    eventually(lambda: "after:" in cluster.field(waiting["afterok"], "Dependency"))
    folder = f"/home/state/stops/{list(ids).index('saves')}.1"
    eventually(lambda: json.loads(cluster.path(f"{folder}/progress").read_text())["deadline"])
    cluster.out("root", f"kill -KILL $(pgrep -f '[s]topping.stop {folder}$')")
    waiting["late"] = cluster.sbatch("bo", f"-d afterok:{ids['saves']}", "true")
    eventually(lambda: serve(cluster, begin) or "after:" in cluster.field(waiting["late"], "Dependency"))
    (home / "go").touch()

    statuses = serve(
        cluster,
        f"""
import time
for _ in range(300):
    found = [stops.status(AttemptId(number, 1)) for number in range({len(ids)})]
    if all(status.over for status in found):
        break
    time.sleep(0.2)
print(json.dumps([status._asdict() for status in found]))
""",
    )
    statuses = dict(zip(ids, statuses, strict=True))
    assert {name: status for name, status in statuses.items() if not status["over"]} == {}
    # This is far less than KillWait, for which a job that was not killed would stay.
    eventually(lambda: not cluster.out("root", "squeue -h -t COMPLETING"), timeout=20)

    def output(name):
        return (home / f"slurm-{ids[name]}.out").read_text().splitlines()

    def state(name):
        rows = cluster.out("root", f"squeue -h -r -t all -j {ids[name]} -O State,RestartCnt").splitlines()
        return {tuple(row.split()) for row in rows}

    return SimpleNamespace(ids=ids, waiting=waiting, statuses=statuses, output=output, state=state, home=home)


REQUEUED = {("PENDING", "1")}


def test_a_script_that_has_said_it_is_done_is_left_to_end(run):
    assert run.state("finishing") == {("COMPLETED", "0")}


@pytest.mark.parametrize("name", ["plain", "under_shell", "step", "traps_term", "deaf", "itself", "parts", "function"])
def test_a_job_is_requeued_once_without_ever_ending(run, name):
    assert run.state(name) == REQUEUED
    assert run.statuses[name]["noticed"]
    assert run.statuses[name]["exit_code"] == (137 if name in ("deaf", "parts", "function") else None)


@pytest.mark.parametrize(
    "name", ["under_shell", "step", "traps_term", "saves", "itself", "no_requeue", "odd_signal", "unseen"]
)
def test_a_job_has_time_to_save_and_its_script_goes_no_further(run, name):
    assert "saved" in run.output(name)
    assert "went on" not in run.output(name)


@pytest.mark.parametrize(("name", "status"), [("saves", 0), ("task", 3), ("chain_unused", 0), ("x", 0)])
def test_a_job_that_exits_at_its_signal_is_requeued(run, name, status):
    assert run.state(name) == REQUEUED
    assert run.statuses[name]["exit_code"] == status


@needs_database
def test_a_signal_on_the_command_line_is_sent(run):
    assert "saved" in run.output("flag")
    assert run.state("flag") == REQUEUED


@pytest.mark.parametrize("name", ["done", "step_done"])
def test_a_job_that_says_done_succeeds(run, name):
    assert run.state(name) == {("COMPLETED", "0")}
    assert run.statuses[name]["done"]


def test_a_job_that_submits_its_successor_at_the_notice_is_not_requeued_as_well(cluster, run):
    assert (run.state("chain"), run.state("chain_stays")) == ({("COMPLETED", "0")}, {("CANCELLED", "0")})
    assert cluster.out("ada", "squeue -h -n next -o %T").split() == ["PENDING"] * 2


def test_an_end_that_the_stop_did_not_cause_stands(run):
    assert run.state("cancelled") == {("CANCELLED", "0")}
    assert run.state("finished") == {("COMPLETED", "0")}
    assert run.state("other_run") == {("RUNNING", "0")}
    assert not run.statuses["finished"]["noticed"]
    assert not run.statuses["other_run"]["noticed"]


def test_a_job_that_must_not_run_again_is_cancelled_and_no_success(cluster, run):
    assert {state for state, _ in run.state("no_requeue")} == {"CANCELLED"}
    eventually(lambda: cluster.field(run.waiting["on_no_requeue"], "State") == "CANCELLED")


def test_an_interactive_job_is_told_and_cancelled(run):
    assert run.state("srun") == {("CANCELLED", "0")}
    assert "save your work (to make room)" in (run.home / "srun.out").read_text()


def test_dependants_wait_for_the_real_end(cluster, run):
    def states(*names):
        return [cluster.field(run.waiting[name], "State") for name in names]

    saves, after = run.ids["saves"], ("afterok", "afterany", "saves", "late")
    assert states(*after, "afternotok") == ["PENDING"] * 5
    assert cluster.field(run.waiting["late"], "Dependency") == f"afterok:{saves}(unfulfilled)"
    assert cluster.field(run.waiting["saves"], "Dependency") == "singleton(unfulfilled)"
    restart(cluster, run.ids["saves"], run.ids["task"])
    eventually(lambda: states(*after, "on_done", "afternotok") == ["COMPLETED"] * 5 + ["CANCELLED"])
    assert "saved" in run.output("saves")
    if HAS_DATABASE:
        eventually(lambda: states("array") == ["COMPLETED"])


def test_submitit_resumes_from_its_checkpoint_or_else_starts_again(cluster, run):
    ids = [run.ids["function"], run.ids["object"]]
    restart(cluster, *ids)
    script = f"import submitit; print(*(submitit.SlurmJob('submitit', id).result() for id in {ids}))"
    assert cluster.out("ada", "python -", input=script).split()[-2:] == ["function", "resumed"]


def test_a_stop_that_is_forgotten_and_then_dies_is_finished_and_removed(cluster):
    # Slurm 24.11 would count this job's tasks anew when the stop makes it requeueable.
    options = "-J forgotten --no-requeue --gpus=2 --ntasks-per-gpu=1"
    id, folder = cluster.sbatch("ada", options, f"{ON_USR1}trap '' USR1; {WAIT}"), "/home/state/stops/200.1"
    eventually(cluster.path("/home/ada/ready.forgotten").exists)
    serve(cluster, f"stops.begin(launch(200, '{id}', 600), 0, 'to make room'); stops.forget(AttemptId(200, 1))")
    progress = cluster.path(f"{folder}/progress")
    eventually(lambda: progress.exists() and json.loads(progress.read_text())["deadline"])
    cluster.out("root", f"kill -KILL $(pgrep -f '[s]topping.stop {folder}$'); scancel {id}")
    eventually(lambda: serve(cluster, "stops.tidy()") or not cluster.path(folder).exists())


def test_only_this_runs_output_counts_and_its_stamps_outlast_the_server(cluster):
    cluster.out("ada", "printf 'fairgpu: saves=never\\nfairgpu: done\\n' >fixed.out")
    id = cluster.sbatch("ada", "-H -o fixed.out -e %N.err", "echo fairgpu: saved; echo fairgpu: saves=notice >&2")
    serve(cluster, f"outputs.mark([launch(100, '{id}')])")
    cluster.out("ada", f"scontrol release {id}")
    eventually(lambda: cluster.field(id, "State") == "COMPLETED")
    cluster.out("ada", "mv head.err kept")
    tell = """
log = outputs.read_log(AttemptId(100, 1), 9, 100)
print(json.dumps([[[type(each).__name__, getattr(each, "stamp", None)] for each in seen], log.data.decode(), log.end]))
"""
    first = serve(cluster, f"outputs.follow(launch(100, '{id}')); outputs.finish(AttemptId(100, 1))" + tell)
    assert [kind for kind, _ in first[0]] == ["Saved"]
    assert first[1:] == ["saved\n", 15]
    cluster.out("ada", "echo a later run >>fixed.out; grep -q notice kept")
    assert serve(cluster, f"outputs.follow(launch(100, '{id}'))" + tell) == first


def test_a_file_is_read_only_with_its_users_rights(cluster):
    cluster.out("bo", "echo secret >secret")
    cluster.out("ada", "ln -s /home/bo/secret link; mkfifo pipe; echo mine >mine")
    code = """
from fairgpu.executors.slurm.output.user_files import ask
paths = [f"/home/ada/{name}" for name in ("link", "pipe", "mine")]
print(json.dumps(ask([("ada", {"path": path, "offset": 0, "limit": 0}) for path in paths])))
"""
    assert serve(cluster, code) == [{}, {}, {"size": 5, "data": ""}]


def test_the_server_learns_a_running_jobs_grace_and_shows_its_output(cluster):
    cluster.serve()
    # Only a database keeps the command line.
    option, line = ("--signal=USR1@100", "") if HAS_DATABASE else ("", "#SBATCH --signal=USR1@100\n")
    id = cluster.sbatch("cy", f"--gres=gpu:1 {option}", f"{line}echo hello; sleep 600")
    eventually(lambda: '"grace":130' in cluster.run("root", f"fairgpu show {id} --json").stdout.replace(" ", ""))
    eventually(lambda: cluster.run("root", f"fairgpu logs {id}").stdout == "hello\n", timeout=15)
