"""`fairgpu slurm govern`, `release` and `doctor` on a real Slurm. Each test ends with plain Slurm and a server."""

import json
import re
from contextlib import closing

import pytest

from fairgpu.executors.slurm.reading import read_config
from fairgpu.executors.slurm.setup import associations, conf_edits, conf_file
from tests.support.slurm import SlurmCluster, needs_database
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("slurm-govern")
GOVERN, RELEASE = "fairgpu slurm govern h100 --yes", "fairgpu slurm release h100"
PLAIN, GATED = {"h100": "up"}, {"h100": "down", "h100-fairgpu": "down"}


@pytest.fixture(scope="module")
def shared():
    with closing(SlurmCluster()) as cluster:
        cluster.original = cluster.conf.read_text()
        yield cluster


@pytest.fixture
def slurm(shared):
    if not shared.server or shared.server.poll() is not None:
        shared.serve()
    yield shared
    shared.cancel_all()
    if shared.conf.read_text() != shared.original:
        shared.conf.write_text(shared.original)
        shared.out("root", "scontrol reconfigure")


def states(slurm):
    return dict(line.split() for line in slurm.out("root", "sinfo -h -a -o '%R %a'").splitlines())


def refused(slurm, command, status=1, user="root"):
    before = slurm.conf.read_text(), states(slurm)
    done = slurm.run(user, command)
    assert done.returncode == status and "This is a bug" not in done.stderr, done.stdout + done.stderr
    assert (slurm.conf.read_text(), states(slurm)) == before
    return done.stdout + done.stderr


def doctor(slurm):
    return {found["check"]: found for found in json.loads(slurm.run("root", "fairgpu doctor --json").stdout)}


def runs_in(slurm, job):
    try:
        eventually(lambda: slurm.field(job, "State") == "RUNNING")
    except AssertionError as error:
        error.add_note(slurm.out("root", f"scontrol show job {job}; sinfo -a -N -l"))
        raise
    return slurm.field(job, "Partition")


def test_nothing_changes_unasked_or_where_other_jobs_would_suffer(slurm):
    shown = refused(slurm, "fairgpu slurm govern h100", 2)
    assert "+PartitionName=h100-fairgpu Nodes=node[1-2] MaxTime=7-0" in shown and RELEASE in shown and "--yes" in shown
    assert "Did you mean 'h100'" in refused(slurm, "fairgpu slurm govern H100 --yes", 2)
    refused(slurm, GOVERN, user="ada")

    slurm.out("root", "scontrol create PartitionName=debug Nodes=node1")
    shown = refused(slurm, GOVERN)
    assert "delete the partition debug and kill its jobs" in shown and "debug also reaches the GPUs of node1" in shown
    slurm.out("root", "scontrol delete PartitionName=debug")

    slurm.conf.write_text(slurm.original + "KillWait=7\n")
    assert "edits that Slurm has not read" in refused(slurm, GOVERN)


def test_what_only_slurm_can_do_is_named(slurm):
    assert "give 14 for all of it" in refused(slurm, "fairgpu why 14+1", 2)
    slurm.out("root", "scontrol update NodeName=node2 State=DRAIN Reason=fan")
    eventually(lambda: "NodeName=node2 State=RESUME" in slurm.out("root", "fairgpu node resume node2"))
    slurm.out("root", "scontrol update NodeName=node2 State=RESUME")
    eventually(lambda: slurm.out("root", "sinfo -h -n node2 -o %t") == "idle")


def test_the_gate_survives_a_reconfigure_and_opens_with_the_server_down(slurm):
    earlier = slurm.sbatch("bo", "--gres=gpu:4 -w node1 -t 60")
    assert runs_in(slurm, earlier) == "h100"
    (backup,) = slurm.json("root", "slurm govern h100 --yes")["backups"]
    assert slurm.path(backup).read_text() == slurm.original
    slurm.out("root", "scontrol reconfigure")
    assert states(slurm) == GATED and not slurm.json("root", "slurm govern h100")["changed"]
    found = doctor(slurm)
    assert [each for each in found.values() if each["status"] == "problem"] == []
    assert found["partitions"]["message"].startswith("Governed: h100.") and found["slurm.conf"]["status"] == "ok"

    ours = slurm.sbatch("ada", "--gres=gpu:4 -t 60")
    assert runs_in(slurm, ours) == "h100-fairgpu"
    waiting = slurm.sbatch("ada", "--gres=gpu:4 -t 60 -w node1 --comment='my own'")
    held = slurm.sbatch("ada", "--hold")
    eventually(lambda: "[fairgpu: " in slurm.field(waiting, "Comment"))
    slurm.stop_server()
    slurm.out("ada", f"scontrol update JobId={ours} JobName=renamed")
    found = doctor(slurm)["partitions"]
    assert found["status"] == "problem" and "NO JOB CAN START" in found["message"] and RELEASE in found["remedy"]
    assert "serve --slurm" in refused(slurm, GOVERN)
    refused(slurm, RELEASE, user="ada")

    assert "h100-fairgpu stays" in slurm.out("root", "fairgpu slurm release --all --if-down-for 0s")
    assert states(slurm) == {"h100": "up", "h100-fairgpu": "up"}
    assert [slurm.field(waiting, name) for name in ("Comment", "ReqNodes")] == ["my own", "node1"]
    assert runs_in(slurm, ours) == "h100-fairgpu" and slurm.field(held, "Reason") == "JobHeldUser"
    slurm.serve()
    slurm.out("root", f"scancel {earlier}")
    assert runs_in(slurm, waiting) == "h100"

    slurm.out("root", f"scontrol requeue {ours}")
    assert "JobFileAppend=1 stays" in slurm.out("root", RELEASE)
    assert states(slurm) == PLAIN and slurm.out("root", f"squeue -h -j {ours} -o '%P %n'") == "h100"
    assert runs_in(slurm, ours) == "h100"  # It is spared Slurm's two minutes.
    slurm.cancel_all()
    slurm.out("root", RELEASE)
    assert slurm.conf.read_text() == slurm.original


def test_lines_that_a_tool_writes_are_printed_then_accepted_and_missed_when_lost(slurm):
    managed = f"# Ansible managed\n{slurm.original}"
    slurm.conf.write_text(managed)
    assert "a tool writes" in refused(slurm, GOVERN)
    old = conf_file.Conf(slurm.conf)
    conf_file.save(new := conf_edits.with_appending(conf_edits.with_gate(old, "h100"), "h100"), old)
    slurm.out("root", GOVERN)
    assert states(slurm) == GATED
    assert "nothing changed" in slurm.out("root", f"{RELEASE} --if-down-for 1h") and states(slurm) == GATED

    slurm.conf.write_text(re.sub(r"(?m)^(# fairgpu: .*|.*-fairgpu .*|JobFileAppend=1)\n", "", new.texts[slurm.conf]))
    found = doctor(slurm)["slurm.conf"]
    assert found["status"] == "problem" and conf_edits.twin_line(old, "h100") in found["remedy"]
    slurm.out("root", RELEASE)
    assert states(slurm) == PLAIN and slurm.conf.read_text().replace(" State=UP", "") == managed


def test_a_failure_puts_everything_back(slurm):
    failing = slurm.folder / "failing" / "scontrol"
    failing.parent.mkdir()
    failing.write_text(
        '#!/bin/sh\n/usr/bin/scontrol "$@" || exit\n'
        '[ "$1" = reconfigure ] && grep -q -- -fairgpu "$SLURM_CONF" && echo "out of luck" >&2 && exit 1\nexit 0\n'
    )
    failing.chmod(0o755)
    shown = refused(slurm, f"PATH={failing.parent}:$PATH {GOVERN}")
    assert "out of luck" in shown and "as they were" in shown


def test_a_preemption_that_has_begun_is_finished_after_a_release(slurm):
    slurm.out("root", GOVERN)
    script = "trap 'touch noticed; until [ -e go ]; do sleep 0.1; done; exit 0' USR1; touch ready; sleep 600 & wait"
    job = slurm.sbatch("cy", "--gres=gpu:1 -w node2 -t 60", f"#SBATCH --signal=B:USR1@60\n{script}")
    dependant = slurm.sbatch("cy", f"--dependency=afterok:{job}")
    eventually(slurm.path("/home/cy/ready").exists)
    eventually(lambda: slurm.json("root", f"show {job}")["state"] == "running")
    slurm.out("root", "fairgpu node drain node2 --force")
    eventually(slurm.path("/home/cy/noticed").exists)
    assert "goes on by itself" in slurm.out("root", RELEASE)
    slurm.out("root", "fairgpu node resume node2; scontrol update NodeName=node2 State=UNDRAIN; touch /home/cy/go")

    eventually(lambda: slurm.field(dependant, "Dependency") == f"afterok:{job}(unfulfilled)")
    assert slurm.field(job, "RestartCnt") == "1" and slurm.field(dependant, "State") == "PENDING"


@needs_database
def test_an_association_that_is_tied_to_the_partition_follows_its_jobs_there_and_back(slurm):
    def tied():
        return slurm.out("root", "sacctmgr -nP show assoc account=tied user=bo format=partition,maxjobs,qos").split()

    slurm.out(
        "root",
        "sacctmgr -i add account tied && sacctmgr -i add user bo account=tied partition=h100 maxjobs=3 qos=normal && "
        "sacctmgr -i add user ada account=vision partition=h100",  # That is her default account.
    )
    slurm.out("root", GOVERN)
    eventually(lambda: sorted(tied()) == ["h100-fairgpu|3|normal", "h100|3|normal"])
    eventually(lambda: slurm.run("bo", "sbatch --test-only -A tied --wrap true").returncode == 0)
    job = slurm.sbatch("bo", "-A tied --gres=gpu:1")
    assert runs_in(slurm, job) == "h100-fairgpu"
    eventually(lambda: slurm.out("root", f"sacct -nPX -j {job} -o state") == "RUNNING")
    with slurm.entered():  # One that is in use stays, and does not keep the others.
        assert associations.remove(read_config(), "h100", patience=0) == ["bo"]
    eventually(lambda: slurm.out("root", "sacctmgr -nP show assoc partition=h100-fairgpu format=user") == "bo")

    slurm.out("root", f"{RELEASE} && scontrol requeue {job}")
    eventually(lambda: slurm.field(job, "State") == "PENDING")
    slurm.out("root", RELEASE)
    eventually(lambda: tied() == ["h100|3|normal"])
    assert runs_in(slurm, job) == "h100"
