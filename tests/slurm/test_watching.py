"""The watcher on a real Slurm, first by itself and then in a server that has no special rights."""

import json
import shlex
import time
from contextlib import closing, contextmanager

import pytest

from fairgpu.core.model import Outcome, State
from fairgpu.errors import BadInput, FairgpuError, Forbidden
from fairgpu.executors.base import AccountsSeen, HistorySeen, JobGone, JobSeen, NodeSeen, Paused
from fairgpu.executors.slurm import hints, job_reports, options
from fairgpu.executors.slurm.executor import SlurmExecutor
from fairgpu.executors.slurm.queue import read_job, read_jobs
from fairgpu.executors.slurm.reading import read_nodes
from tests.support.slurm import ANNOUNCED, HAS_DATABASE, SlurmCluster, needs_database
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("slurm-watching")

CONF = """
MinJobAge=4
PartitionName=secret Nodes=node2 Hidden=YES
PartitionName=shut Nodes=node1 State=DOWN
PartitionName=shut-fairgpu Nodes=node1 State=DOWN Alternate=shut
"""


@pytest.fixture(scope="module")
def cluster():
    with closing(SlurmCluster(CONF)) as cluster:
        yield cluster


@pytest.fixture
def slurm(cluster, monkeypatch):
    monkeypatch.setattr(job_reports, "_TRIES", 3)
    yield cluster
    cluster.cancel_all()


class Reports(list):
    def take(self, seen):
        self.append((time.time(), seen))

    def of(self, kind):
        return [seen for _, seen in self if isinstance(seen, kind)]

    def job(self, reference, test=lambda seen: True):
        """Wait until the job's latest report passes the test, and return it."""

        def latest():
            reports = [seen for seen in self.of(JobSeen) if seen.reference == reference]
            return reports and test(reports[-1]) and reports[-1]

        return eventually(latest, timeout=30)

    def times(self, seen):
        """When each run in a report began and ended."""
        at = next(at for at, each in self if each is seen)
        return [(round(at - run.age), round(at - run.end.age)) for run in seen.runs]


@contextmanager
def watching(slurm, folder, expected=None, governed=()):
    with slurm.entered(), closing(SlurmExecutor(folder)) as executor:
        reports = Reports()
        executor.govern(governed)
        executor.open(reports.take)
        executor.expect(expected or {}, None)
        yield executor, reports


def gpus(run):
    return {node: held.gpus for node, held in run.held.items()}


def test_every_kind_of_job_is_reported_and_no_text_forges_another(slurm, tmp_path):
    name = b"a|b\r\n999|bo|RUNNING|\n     Nodes=node1 CPU_IDs=0 Mem=1 GRES=\nJobId=998 JobName=\xff"
    slurm.path("/home/ada/text").write_bytes(name)
    odd = slurm.sbatch("ada", '-w node1 --gres=gpu:2 -J "$(cat text)" --comment="$(cat text)"')
    hidden = slurm.sbatch("bo", "-p secret --gres=gpu:1")
    array = slurm.sbatch("cy", "-p shut --array=1-9:4%2 --gres=gpu:1 -x node2")
    parts = slurm.sbatch("ada", "-p shut --gres=gpu:1 : -p shut --gres=gpu:2")
    slurm.out("cy", f"scontrol hold {array}_5")
    with watching(slurm, tmp_path) as (_, reports):
        eventually(lambda: len(reports.of(NodeSeen)) >= 2)
        assert [(node.name, len(node.gpus)) for node in reports.of(NodeSeen)] == [("node1", 4), ("node2", 4)]
        seen = reports.job(odd, lambda seen: seen.runs)
        assert (seen.watched, gpus(seen.runs[0])) == (True, {"node1": (0, 1)})
        assert read_job(odd).comment == seen.spec.name == name.decode(errors="replace")
        assert gpus(reports.job(hidden, lambda seen: seen.runs).runs[0]) == {"node2": (0,)}
        tasks = [reports.job(f"{array}_{index}") for index in (1, 5, 9)]
        assert [(task.at_once, task.spec.hold) for task in tasks] == [(2, False), (2, True), (2, False)]
        assert read_job(f"{array}_9").excluded_nodes == ("node2",)
        assert [read_job(f"{parts}+{part}").gres_per_node[0].count for part in (0, 1)] == [1, 2]
        references = {odd, hidden, parts, *(task.reference for task in tasks)}
        assert {seen.reference for seen in reports.of(JobSeen)} == references

        slurm.out("cy", f"scancel {array}_9")
        assert reports.job(f"{array}_9", lambda seen: seen.ended).ended[0] is State.CANCELLED
        assert not reports.of(JobGone)


@needs_database
def test_runs_that_were_never_seen_have_the_times_of_sacct(slurm, tmp_path):
    expected = slurm.sbatch("bo", "--gres=gpu:1", "sleep 1; exit 3")
    unseen = slurm.sbatch("ada", "--gres=gpu:3", "kill -9 $$")
    requeued = slurm.sbatch("ada", "-N2 --gres=gpu:1", ANNOUNCED)
    slurm.await_script("ada", requeued)
    slurm.out("ada", f"scontrol requeue {requeued}")
    eventually(lambda: "FAILED" in slurm.out("root", f"sacct -nX -j {expected} -o state"))
    eventually(lambda: not {expected, unseen} & set(slurm.out("root", "squeue -h -a -t all -o %i").split()), timeout=90)

    with watching(slurm, tmp_path, {expected: "bo", "4000": "ada"}) as (_, reports):
        found = [reports.job(id, lambda seen: seen.runs) for id in (expected, unseen, requeued)]
        assert [seen.runs[0].end[1:] for seen in found[:2]] == [(Outcome.FAILED, 3), (Outcome.FAILED, 137)]
        assert [seen.ended and seen.ended[0] for seen in found] == [State.FAILED, State.FAILED, None]
        assert found[2].runs[0].end.outcome is Outcome.REQUEUED
        assert [sum(map(len, gpus(seen.runs[0]).values())) for seen in found] == [1, 3, 2]
        for seen in found:
            row = slurm.out("root", f"SLURM_TIME_FORMAT=%s sacct -nXDP -j {seen.reference} -o start,end | head -1")
            assert reports.times(seen) == [tuple(map(int, row.split("|")))]
        assert eventually(lambda: reports.of(JobGone)) == [JobGone("ada", "4000")]
        eventually(lambda: reports.of(HistorySeen))

        slurm.out("root", "sacctmgr -i add account speech && sacctmgr -i add user bo account=speech")
        eventually(lambda: slurm.run("bo", "sbatch -p shut -A speech --wrap true").returncode == 0)
        eventually(lambda: "speech" in [budget.path for budget in reports.of(AccountsSeen)[-1].tree])


def test_a_controller_that_hangs_pauses_and_loses_no_job(slurm, tmp_path, monkeypatch):
    monkeypatch.setattr(hints, "PATIENCE", 1)
    job, pid = slurm.sbatch("ada", "-p shut"), f"$(cat {slurm.conf.parent}/run/slurmctld.pid)"
    with watching(slurm, tmp_path) as (_, reports):
        reports.job(job)
        eventually(lambda: not any(seen.reason for seen in reports.of(Paused)[-1:]))  # A slow start pauses it too.
        earlier = len(reports.of(Paused))
        slurm.out("root", f"kill -STOP {pid}")
        try:
            assert "Slurm did not answer" in eventually(lambda: reports.of(Paused)[earlier:], timeout=40)[0].reason
        finally:
            slurm.out("root", f"kill -CONT {pid}")
        later = slurm.sbatch("ada", "-p shut")
        reports.job(later)
        eventually(lambda: reports.of(Paused)[-1].reason is None)
        assert not reports.of(JobGone) and not reports.job(job).ended


def test_commands_do_no_more_than_their_callers_could(slurm, tmp_path):
    job, array = slurm.sbatch("cy", "-p shut -t 60 --comment=mine"), slurm.sbatch("cy", "-p shut --array=1-2")
    with slurm.entered():
        engine = SlurmExecutor(tmp_path).engine
        engine.hold([job, array], True, by_owner=True)
        assert {each.reason for each in read_jobs([job, array]).values()} == {"JobHeldUser"}
        engine.hold([job], True, by_owner=False)
        engine.hold([job], True, by_owner=True)
        with pytest.raises(Forbidden, match="an administrator has held"):
            engine.hold([job], False, by_owner=True)
        engine.hold([job], False, by_owner=False)
        engine.hold([array], False, by_owner=True)
        assert all(each.priority for each in read_jobs([job, array]).values())

        engine.update([job], {"priority": -7, "min_runtime": 0, "saves": 0})
        changed = read_job(job)
        assert changed.nice == 7
        assert options.parse(changed.comment).values == {"spare": None, "saves": 0}
        assert changed.comment.endswith("; mine")
        with pytest.raises(BadInput, match="at most 100"):
            engine.update([job], {"priority": 1000})
        if HAS_DATABASE:  # Otherwise Slurm has no account to move a job to.
            engine.update([job], {"budget": "language"})
            assert read_job(job).account == "language"
            with pytest.raises(FairgpuError, match="Invalid account"):
                engine.update([job], {"budget": "nobody's"})

        for text in ("--user=cy", f"{job},{array}", ""):
            with pytest.raises(BadInput, match="is not the id of a Slurm job"):
                engine.cancel([text])
        engine.cancel([array, "4000"])
        assert [id for id, each in read_jobs([job, array]).items() if each.state == "PENDING"] == [job]


def test_only_our_drains_of_governed_nodes_are_changed(slurm, tmp_path):
    def drains():
        return {name: node.reason for name, node in read_nodes().items() if "DRAIN" in node.states}

    with watching(slurm, tmp_path, governed=["shut"]) as (engine, reports):
        engine.set_drained("node2", "not governed")
        engine.set_drained("node1", 'a "bad"\nfan State=DOWN')
        eventually(lambda: drains() == {"node1": "fairgpu: a 'bad' fan State=DOWN"})
        engine.set_drained("node1", None)
        eventually(lambda: not drains())

        slurm.out("root", "scontrol update NodeName=node1 State=DRAIN Reason=theirs")
        eventually(lambda: reports.of(NodeSeen)[-1].cordon == "drained in Slurm: theirs")
        for reason in ("ours", None):
            engine.set_drained("node1", reason)
            assert not reports.job(slurm.sbatch("ada", "-p shut")).watched  # A whole round has passed by then.
        assert drains() == {"node1": "theirs"}
    slurm.out("root", "scontrol update NodeName=node1 State=RESUME")


@needs_database
def test_an_ordinary_user_watches_and_changes_nothing(slurm):
    def fairgpu(arguments):
        return json.loads(slurm.out("bo", f"FAIRGPU_HOME=/home/bo/state fairgpu {arguments} --json"))

    def requests():
        """How often the controller has been asked for each thing that is not a reading."""
        lines = slurm.out("root", "sdiag | grep -E '^\\sREQUEST_'").splitlines()
        readings = "_INFO", "PING", "REQUEST_BATCH_SCRIPT"
        return sorted(line.partition("ave_time")[0] for line in lines if not any(name in line for name in readings))

    slurm.path("/home/ada/done").unlink(missing_ok=True)
    running = slurm.sbatch("ada", "-p secret --gres=gpu:2", "until [ -e done ]; do sleep 0.1; done; exit 4")
    waiting = slurm.sbatch("cy", f"-p shut --gres=gpu:1 -J {shlex.quote('a b')}")
    eventually(lambda: slurm.field(running, "State") == "RUNNING")
    before, home = requests(), slurm.home
    slurm.home = "/home/bo/state"
    try:
        slurm.serve(user="bo")
        eventually(lambda: {job["id"] for job in fairgpu("queue")} == {int(running), int(waiting)})
        job = fairgpu(f"show {running}")
        assert (job["user"], job["budget"], job["state"]) == ("ada", "vision", "running")
        assert "sbatch" in slurm.run("bo", "fairgpu submit -- true").stderr
        assert requests() == before

        slurm.path("/home/ada/done").touch()
        eventually(lambda: fairgpu(f"show {running}")["state"] == "failed")
        assert fairgpu(f"show {running}")["exit_code"] == 4
        slurm.stop_server("TERM")
        assert "level=error" not in slurm.log, slurm.log
    finally:
        slurm.home = home
