"""`fairgpu submit` and its kin on a real Slurm, as ordinary users. The first test finds the cluster only watched."""

import json
import re
from contextlib import closing

import pytest

from tests.support.slurm import HAS_DATABASE, SlurmCluster, needs_database
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("slurm-submitting")

URL = "http://127.0.0.1:8700"
SWEEP = """#!/bin/bash
#SBATCH --nodes=2 --gres=gpu:1 --begin=now+1 --comment="my note"
#SBATCH --output=sweep.out
srun sh -c 'echo $SLURMD_NODENAME $(id -un) $WORD '$1
"""
TRAIN = """
import os, sys, time
from fairgpu import job

step = job.checkpoint_dir() / ("step" + os.environ.get("NODE_RANK", ""))
if step.exists():
    print("resumed in attempt", job.attempt())
    sys.exit()
job.should_stop()
print("training", flush=True)
while not job.should_stop():
    time.sleep(0.05)
time.sleep(int(os.environ.get("NODE_RANK", 0)) / 2)
with job.saving(step) as draft:
    draft.write_text("saved")
sys.exit(143)
"""
CLIENT = """
import http.server, json, os, subprocess, threading
from fairgpu.client import Client

class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        events.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["event"])
        self.send_response(204)
        self.end_headers()

events, listener = [], http.server.HTTPServer(("127.0.0.1", 0), Hook)
job = Client().submit(["true"], webhook=f"http://127.0.0.1:{listener.server_port}/")
while "job ended" not in events:
    listener.handle_request()
print(json.dumps(events))
"""
WITH_KEY = """
import sys
from fairgpu.client.transport import Transport
body, key = {"command": ["true"], "name": sys.argv[1], "hold": True}, {"Idempotency-Key": sys.argv[1]}
print(Transport().call("POST", "/jobs", has="id", body=body, headers=key)["id"])
"""


@pytest.fixture(scope="module")
def watched():
    with closing(SlurmCluster()) as cluster:
        cluster.serve("--port 8700")
        yield cluster


@pytest.fixture
def slurm(watched):
    if "h100-fairgpu" not in watched.conf.read_text():
        watched.out("root", "fairgpu slurm govern h100 --yes")
        eventually(lambda: watched.run("ada", "fairgpu submit --dry-run true").returncode == 0)
    yield watched
    watched.cancel_all()


def refusal(slurm, command, user="ada"):
    done = slurm.run(user, command)
    assert done.returncode == 2 and not slurm.out("root", "squeue -h -a"), done.stderr
    return done.stderr


def test_a_cluster_that_is_only_watched_takes_no_jobs(watched):
    assert "only watches" in refusal(watched, "fairgpu submit true")


def test_what_slurm_cannot_do_is_refused_with_a_remedy(slurm):
    assert "ask for a whole one" in refusal(slurm, "fairgpu submit --gpus 0.5 true")
    bad = r"printf '#!/bin/sh\n#SBATCH -p nowhere\ntrue\n' >bad.sh; fairgpu submit bad.sh"
    assert "sbatch refused the job: invalid partition" in refusal(slurm, bad)


@needs_database
def test_a_member_of_several_accounts_pays_with_their_default_one(slurm):
    assert json.loads(slurm.out("cy", "fairgpu submit --dry-run --json true"))["budget"] == "vision"
    assert slurm.field(slurm.out("cy", "fairgpu submit --hold true"), "Account") == "vision"
    assert slurm.field(slurm.out("cy", "fairgpu submit --hold --budget language true"), "Account") == "language"


def test_a_command_runs_as_its_user_with_a_secret_environment(slurm):
    script = """echo $(id -Gn) $(umask) $PWD $TOKEN $FAIRGPU_JOB_ID $CUDA_VISIBLE_DEVICES $(env | grep -c ^SLURM.PROCID)
    echo again >/dev/stderr; exit 3"""
    options = "--gpus 2 --saves notice --priority 5 --retries 1 --output out/%j.txt --hold"
    job = json.loads(slurm.out("ada", f"umask 027; TOKEN=hunter2 fairgpu submit --json {options} sh -c '{script}'"))
    assert [job[key] for key in ("gpus", "saves", "priority", "held")] == [2, "notice", 5, True]
    assert job["budget"] == ("vision" if HAS_DATABASE else "default")
    id = job["id"]
    assert slurm.field(id, "UserName") == "ada" and job["command"][0] == "sh"
    kept = f"scontrol show job {id}; scontrol write batch_script {id} -; grep -rs hunter2 {slurm.home} /home/ada; true"
    assert "hunter2" not in slurm.out("root", kept)
    after = slurm.out("ada", f"fairgpu submit --after failed:{id} true")
    assert slurm.run("ada", f"scontrol release {id}; fairgpu wait {id}").returncode == 1
    once = f"ada lab 0027 /home/ada hunter2 {id} 0,1 0\nagain\n"
    assert slurm.path(f"/home/ada/out/{id}.txt").read_text() == once * 2
    assert slurm.out("ada", f"fairgpu logs --attempt 2 {id}") == once.strip()
    slurm.out("ada", f"fairgpu wait {after}")
    assert "can no longer be met" in refusal(slurm, f"fairgpu submit --after {id} true")


def test_a_script_with_directives_goes_to_the_real_sbatch(slurm):
    id = slurm.out("bo", "cat >sweep.sh; WORD=a fairgpu submit --spare sweep.sh b", input=SWEEP)
    assert slurm.field(id, "Comment").startswith("fairgpu: spare; my note;")
    slurm.out("bo", f"fairgpu wait {id}")
    assert sorted(slurm.path("/home/bo/sweep.out").read_text().splitlines()) == ["node1 bo a b", "node2 bo a b"]


def test_preempted_jobs_save_on_every_node_and_resume(slurm):
    slurm.out("ada", "cat >train.py", input=TRAIN)
    gang = slurm.out("ada", "fairgpu submit --spare --nodes 2 --gpus 2 python train.py")
    plain = slurm.sbatch("ada", "--gres=gpu:1 --comment='fairgpu: spare' -o plain.out", "python train.py")
    eventually(lambda: slurm.run("ada", f"cat plain.out .fairgpu-jobs/{gang}/*.rank?").stdout.count("training") == 3)
    ranks = "echo $NODE_RANK $PET_NNODES $PET_NPROC_PER_NODE $MASTER_ADDR"
    assert slurm.out("bo", f"fairgpu run --nodes 2 --gpus 4 sh -c '{ranks}'") == "0 2 4 head"
    slurm.out("ada", f"fairgpu wait {gang} {plain}")
    assert slurm.out("ada", f"fairgpu logs --rank 1 --attempt 2 {gang}") == "resumed in attempt 2"
    assert "resumed in attempt 2" in slurm.out("ada", f"fairgpu logs {plain}")


def test_unsuccessful_tasks_are_resubmitted_with_their_checkpoints(slurm):
    slurm.out("ada", "cat >train.py", input=TRAIN)
    # The limit may come before Python has started, which then finds the notice in its file.
    script = 'trap "" TERM; [ $FAIRGPU_ARRAY_INDEX = 0 ] || { echo of $SLURM_ARRAY_TASK_COUNT; exec python train.py; }'
    done = slurm.run("ada", f"fairgpu run --array 0-1 --timeout 3s sh -c '{script}'")
    assert done.returncode and "fairgpu: saved" in done.stdout, done.stdout + done.stderr
    task = slurm.json("ada", f"show {re.search('--- task (.*_1) ---', done.stderr)[1]}")
    assert task["attempts"][0]["outcome"] == "timeout"
    again = slurm.out("ada", f"fairgpu resubmit {task['array_id']} --timeout 1m")
    assert slurm.out("ada", f"fairgpu logs -f {again}") == "of 2\nresumed in attempt 2"


def test_a_failed_rank_ends_its_job_with_its_own_status(slurm):
    done = slurm.run("ada", "fairgpu run --nodes 2 sh -c '[ $NODE_RANK = 0 ] && exec sleep 600; exit 7'")
    assert done.returncode == 7, done.stdout + done.stderr


def test_a_token_cannot_run_code_as_root(slurm):
    done = slurm.run("root", f"FAIRGPU_TOKEN=$(fairgpu token create) FAIRGPU_URL={URL} fairgpu submit true")
    assert done.returncode == 1 and "system account" in done.stderr, done.stderr


def test_the_python_client_submits_a_job_with_a_webhook(slurm):
    events = slurm.out("root", f"HOME=/home/root python - 2>/dev/null <<'END'\n{CLIENT}\nEND")
    assert json.loads(events) == ["job started", "job ended"]


def test_a_retry_is_not_doubled_by_a_hung_controller_or_a_restart(slurm):
    controller = f"$(cat {slurm.conf.parent}/run/slurmctld.pid)"
    slurm.out("ada", "cat >submit.py", input=WITH_KEY)
    # Each command reads the file anew, so only those that meet the hung controller give up so soon.
    slurm.out("root", f"kill -STOP {controller}; sed -i /^MessageTimeout/s/60/3/ {slurm.conf}")
    try:
        assert slurm.run("ada", "python submit.py once").returncode
        slurm.stop_server()
    finally:
        slurm.out("root", f"sed -i /^MessageTimeout/s/3/60/ {slurm.conf}; kill -CONT {controller}")
    slurm.serve()
    id = eventually(lambda: slurm.run("ada", "python submit.py once").stdout.strip())
    assert slurm.out("ada", "python submit.py once") == id == slurm.out("ada", "squeue -h -a -n once -o %i")
