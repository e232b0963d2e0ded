"""The parsers of Slurm's output, on text that it printed, and the pace at which it is asked."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fairgpu.core.model import Outcome, State
from fairgpu.executors.slurm import fields, history, past_jobs, polling, queue, reading
from fairgpu.executors.slurm.allocations import from_totals, parse_allocation
from fairgpu.executors.slurm.blind_spots import blind_spots
from fairgpu.executors.slurm.hints import EVERYTHING, NOTHING, Hints, News
from fairgpu.executors.slurm.records import Allocation, Gres, SlurmJob

MB = 1 << 20
NODE = """NodeName=node2 Arch=x86_64 CoresPerSocket=4
   CPUAlloc=4 CPUEfctv=14 CPUTot=16 CPULoad=0.78
   AvailableFeatures=ib,h100
   Gres=gpu:h100:4(S:0,1),shard:8(S:0-1)
   RealMemory=64000 AllocMem=4000 FreeMem=22498 Sockets=2 Boards=1
   MemSpecLimit=1000
   State=MIXED+DRAIN ThreadsPerCore=2 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A
   Reason=a fan, State=IDLE [root@1798710716]
          NodeName=forged
"""
SHOWN = """
   JobState=RUNNING Reason=None Dependency=(null)
   Requeue=1 Restarts=0 BatchFlag=1 Reboot=0 ExitCode=0:0
   JOB_GRES=gpu:h100:5
     Nodes=node[1-2] CPU_IDs=1,4-5 Mem=1000 GRES=gpu:h100:2(IDX:0,3)
     Nodes=node3 CPU_IDs=0 Mem=4000 GRES=gpu:a100:1(IDX:2),shard:2(0/4,2/4)
   MinCPUsNode=1 MinMemoryCPU=1000M MinTmpDiskNode=0
   Comment=
     Nodes=node3 CPU_IDs=0 Mem=1 GRES=
"""
SDIAG = """sdiag output at Thu Dec 31 09:51:56 2026 (1798710716)
Data since      Thu Dec 31 09:51:35 2026 (1798710695)
DBD Agent queue size: 0

Jobs submitted: 16
Jobs started:   2
\tREQUEST_JOB_INFO                        ( 2003) count:3      ave_time:218    total_time:437
\tREQUEST_UPDATE_NODE                     ( 3002) count:1      ave_time:184    total_time:184
"""
LOGGED = (
    "JobId={id} UserId=ada(47001) GroupId=ada(47001) Name={name} JobState={state} Partition=h100 TimeLimit=10080 "
    "StartTime=2026-12-31T09:{start}:00 EndTime=2026-12-31T09:{end}:00 NodeList=node[1-2] NodeCnt=2 ProcCnt=5 "
    "WorkDir=/home/ada ReservationName= Tres=cpu=5,mem=5000M,node=1 Account= QOS= WcKey= Cluster=demo "
    "SubmitTime=2026-12-31T09:{start}:00 EligibleTime=2026-12-31T09:{start}:00 DerivedExitCode=0:0 ExitCode=3:0 \n"
)
RUNNING = SlurmJob("3", "ada", "RUNNING", nodes=("node1", "node2", "node3"), tres="cpu=7,mem=6000M,gres/gpu=5")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gres:gpu:2", [("gpu", None, 2)]),
        ("gres/gpu:h100:2,gres/nvme:1K", [("gpu", "h100", 2), ("nvme", None, 1024)]),
        ("cpu=4,gres/gpu:a100=1", [("gpu", "a100", 1)]),
        ("gres/gpu:1g.10gb", [("gpu", "1g.10gb", 1)]),
        ("gres:gpu", [("gpu", None, 1)]),
        ("N/A", []),
    ],
)
def test_resources_in_each_spelling(text, expected):
    assert list(fields.gres(text)) == expected


def test_a_node_offers_what_jobs_may_use():
    (node,) = reading.parse_nodes(NODE).values()
    assert (node.cpus, node.memory, node.threads_per_core, node.sockets) == (14, 63000 * MB, 2, 2)
    assert (node.states, node.reason) == ({"MIXED", "DRAIN"}, "a fan, State=IDLE")
    assert node.gres == (("gpu", "h100", 4), ("shard", None, 8))


def test_a_row_that_cannot_be_read_is_still_a_job():
    job = queue.parse_row(queue.NEXT_FIELD.join(["7", "ada", "PENDING", *["?"] * (len(queue.COLUMNS) - 3)]))
    assert (job.id, job.user, job.state, job.problem) == ("7", "ada", "PENDING", "'?' is not an amount")


def test_an_allocation_is_taken_only_if_it_is_of_the_run():
    pair = Allocation((0, 3), 3, 1000 * MB)
    third = Allocation((2,), 1, 4000 * MB, (Gres("shard", None, 2),))
    assert parse_allocation(RUNNING, SHOWN) == {"node1": pair, "node2": pair, "node3": third}
    assert parse_allocation(replace(RUNNING, restarts=1), SHOWN) is None
    assert parse_allocation(RUNNING, SHOWN.replace("IDX:0,3", "IDX:0")) is None


def test_totals_are_spread_and_the_request_stands_in_for_gpus_that_are_not_tracked():
    assert [len(each.gpus) for each in from_totals(RUNNING).values()] == [2, 2, 1]
    untracked = replace(RUNNING, tres="cpu=7", gres_per_node=(Gres("gpu", None, 4),))
    assert [len(each.gpus) for each in from_totals(untracked).values()] == [4, 4, 4]


def test_the_order_of_sacct_rows_gives_the_restart_count():
    rows = [
        "3|bo|COMPLETED|an older job|x|h100||10|10|10|20|1:00|node1|gres/gpu=1||0:0|",
        "3|ada|FAILED|a\n4|x|h100||1060|1060|1100|1200|1:00|node1|gres/gpu=2||0:9|",
        "3|ada|REQUEUED|a\n4|x|h100||1000|1000|1010|1060|1:00|node[1-2]|gres/gpu=2,node=2||0:0|",
        "4_[1-5:2%2]|ada|CANCELLED by 1|t|x|h100||1000|1000|None|1030|UNLIMITED|None assigned||cpu=1|0:0|",
    ]
    found = history.assemble(history.parse_rows(history.split_rows("\n".join(rows), "|")), {"3", "4", "4_2", "4_3"})
    assert {reference: past.ended for reference, past in found.items()} == {
        "3": (State.FAILED, 1200),
        "4_3": (State.CANCELLED, 1030),
    }
    runs = {restarts: (run.started, *run[2:]) for restarts, run in found["3"].runs.items()}
    assert runs == {0: (1010, 1060, Outcome.REQUEUED, 0), 1: (1100, 1200, Outcome.FAILED, 137)}
    assert (found["3"].parts[0].submitted, found["4_3"].runs) == (1000, {})


def test_the_log_of_completed_jobs_is_not_believed_where_it_contradicts_itself():
    def read(*entries):
        text = "".join(LOGGED.format(id=3, name=name, state=state, start=a, end=b) for name, state, a, b in entries)
        known = {"3": replace(RUNNING, gres_per_node=(Gres("gpu", None, 2),))}
        return history.assemble(history.parse_log(text, ["3"]), {"3"}, known).get("3")

    past = read(("a b\nc", "PENDING", 10, 20), ("a b\nc", "FAILED", 30, 35))
    assert [(run.ended - run.started, len(run.allocations["node2"].gpus)) for run in past.runs.values()] == [
        (600, 2),
        (300, 2),
    ]
    assert (past.ended[0], past.runs[1].exit_code) == (State.FAILED, 3)
    assert read(("x JobState=COMPLETED", "FAILED", 30, 35)) is None
    assert read(("x", "COMPLETED", 10, 40), ("x", "FAILED", 30, 35)) is None


@pytest.mark.parametrize("end", [10, 20])
def test_a_run_that_is_requeued_after_its_end_is_one_run_though_it_is_logged_twice(end):
    entries = ("FAILED", 10, end), ("PENDING", 10, 21), ("COMPLETED", 30, 35)
    text = "".join(LOGGED.format(id=3, name="x", state=state, start=a, end=b) for state, a, b in entries)
    runs = history.assemble(history.parse_log(text, ["3"]), {"3"})["3"].runs
    assert {restarts: (run.ended - run.started, run.outcome) for restarts, run in runs.items()} == {
        0: (660, Outcome.REQUEUED),
        1: (300, Outcome.COMPLETED),
    }


def test_hints_say_what_changed_and_give_the_controllers_clock(monkeypatch):
    hints = Hints()

    def news(text):
        hints.take(SDIAG, 1798710716.2, 1798710716.3)
        return hints.take(text, 1798710716.2, 1798710716.3)

    assert news(SDIAG.replace("count:3", "count:4")) == NOTHING
    assert news(SDIAG.replace("submitted: 16", "submitted: 17")) == News.SUBMISSIONS
    assert news(SDIAG.replace("count:1", "count:2")) == News.NODES
    assert news(SDIAG.replace("1798710695", "1798710700")) == EVERYTHING
    monkeypatch.setattr("time.time", lambda: 1000)
    assert hints.now() == 1000
    hints.take(SDIAG, 1798710616, 1798710616)
    assert hints.now() == 1100


def test_a_long_queue_is_read_in_part_for_a_new_job_or_an_end_and_whole_after_a_cancel(monkeypatch):
    waiting = SlurmJob("2", "ada", "PENDING", dependency="afterany:1(unfulfilled)")
    jobs, asked, news, cpu = {"1": SlurmJob("1", "ada", "RUNNING"), "2": waiting}, [], [NOTHING], [0]

    def read(_, ids=None):
        asked.append(ids)
        cpu[0] += 0 if ids else 0.4
        return {id: job for id, job in jobs.items() if ids is None or id in ids}

    monkeypatch.setattr(queue.Queue, "read", read)
    monkeypatch.setattr(Hints, "read", lambda _: news[0])
    monkeypatch.setattr(polling, "cpu_time", lambda: cpu[0])
    monkeypatch.setattr("time.monotonic", lambda: cpu[0])
    monkeypatch.setattr(reading, "run", lambda *_: f"NEXT_JOB_ID = {len(jobs) + 1}")
    poller = polling.Poller()
    for _ in range(3):
        poller.poll(polling.GOVERNING, (), ())
    assert asked == [None]

    jobs |= {"1": SlurmJob("1", "ada", "FAILED", ended=int(time.time())), "3": SlurmJob("3", "bo", "PENDING")}
    news[0] = News.SUBMISSIONS | News.RUNS
    poller.poll(polling.GOVERNING, (), ())
    assert (sorted(asked[1:]), poller.cluster.jobs) == ([["1"], ["3"]], jobs)

    jobs["2"], news[0] = replace(waiting, dependency=""), NOTHING
    for _ in range(2):
        cpu[0] += 2
        poller.poll(polling.GOVERNING, (), ())
    assert (asked[3:], poller.cluster.jobs) == ([["2"]], jobs)

    news[0] = News.CANCELS | News.EDITS
    for _ in range(3):
        poller.poll(polling.GOVERNING, (), ())
    assert asked[4:] == [None]


def test_a_short_queue_is_not_read_less_often_because_other_threads_were_busy(monkeypatch):
    clock, costs = [0], [0.01, 0.4, 0.01, 0.4, 0.01]

    def read(_, ids=None):
        clock[0] += costs.pop(0)
        return {}

    monkeypatch.setattr(queue.Queue, "read", read)
    monkeypatch.setattr(Hints, "read", lambda _: NOTHING)
    monkeypatch.setattr(polling, "cpu_time", lambda: clock[0])
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    monkeypatch.setattr(reading, "run", lambda *_: "")
    poller = polling.Poller()
    for _ in range(len(costs)):
        poller.poll(polling.GOVERNING, (), ())
        clock[0] += 1.5 * polling.GOVERNING.at_rest
    assert not costs


def test_what_slurm_hides_is_said(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    config = {"AccountingStorageType": "accounting_storage/slurmdbd", "PrivateData": "jobs,cloud"}
    private, untracked = blind_spots(config | {"SlurmUser": "slurm(64030)", "AccountingStorageTRES": "cpu,mem"})
    assert "other people's jobs from" in private and "AccountingStorageTRES=gres/gpu" in untracked
    assert not list(blind_spots(config | {"SlurmUser": "slurm(1000)", "AccountingStorageTRES": "cpu,gres/gpu"}))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [([], "scontrol is not on the PATH"), (["--fake-gpus", "2"], "leave out --fake-gpus"), (["--gpus", "0"], "--gpus")],
)
def test_serve_refuses_what_cannot_work(tmp_path, options, complaint):
    env = {"PATH": str(tmp_path), "FAIRGPU_HOME": str(tmp_path / "home")}
    command = [sys.executable, "-m", "fairgpu", "serve", "--slurm", *options]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr


def test_a_task_that_the_database_still_lists_under_its_plain_number_is_not_a_second_job(monkeypatch):
    class Known(set):
        ends = {}  # noqa: RUF012

    now, asked = 1_800_000_000, []
    monkeypatch.setattr(history, "ended_between", lambda *_: {"11": now - 1, "9_2": now - 1, "7": now - 20})
    monkeypatch.setattr(history, "read_past", lambda references, _: asked.extend(references) or {})
    monkeypatch.setattr(past_jobs, "read_numbers", lambda: {"9", "11", "12"})
    past = past_jobs.PastJobs(lambda _: None, Known({"9_1", "9_2"}))
    past._done_until = now - 60
    past._catch_up(SimpleNamespace(cluster=SimpleNamespace(config={}), now=lambda: now), now, False)
    assert asked == ["7"]
