"""What fairgpu makes of a request must be enough for a real Slurm."""

import time
from dataclasses import replace

import pytest

from fairgpu.executors.slurm import accounts, annotations, control, limits, sbatch_options, updates
from fairgpu.executors.slurm.nodes import Pools
from fairgpu.executors.slurm.queue import read_jobs
from fairgpu.executors.slurm.reading import read_cluster
from fairgpu.executors.slurm.stopping import dependants
from fairgpu.executors.slurm.translation import job_seen
from fairgpu.spec import JobSpec, Resources
from fairgpu.units import AT_NOTICE, HOUR, MINUTE
from tests.support.slurm import SlurmCluster, needs_database
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("slurm-requests")

MEGABYTE = 1 << 20
CONF = """
Licenses=matlab:1
PartitionName=gated Nodes=node[1-2] MaxTime=1-0 State=DOWN
PartitionName=gated-fairgpu Nodes=node[1-2] State=DOWN Alternate=gated
PartitionName=defaults Nodes=node[1-2] DefCpuPerGPU=3 DefMemPerGPU=5000
"""
# Each request has its nodes, and the GPUs, CPUs and megabytes on each. A node has 4, 16 and 64,000.
SHAPES = {
    "": (1, 0, 1, 1000),
    "--gres=gpu:h100:2 -c4 --mem=8000": (1, 2, 4, 8000),
    "-N2 --gpus-per-node=3 --mem-per-cpu=500 -c2": (2, 3, 2, 1000),
    "--gpus=2": (1, 2, 1, 1000),
    "--gpus=5": (2, 3, 1, 1000),
    "--gpus=6": (2, 3, 1, 1000),
    "--gpus=8 -c4": (2, 4, 4, 4000),
    "-N2 --gpus=3": (2, 2, 1, 1000),
    "--gpus=4 --gpus-per-node=2": (2, 2, 1, 1000),
    "-n6 --gpus-per-task=1": (2, 3, 3, 3000),
    "-n2 --gpus-per-task=3 -c2": (2, 3, 2, 2000),
    "--gpus=4 --gpus-per-task=2": (1, 4, 2, 2000),
    "--gpus=2 --ntasks-per-gpu=3": (1, 2, 6, 6000),
    "-n4 --ntasks-per-gpu=2": (1, 2, 4, 4000),
    "--gpus=2 --cpus-per-gpu=3": (1, 2, 6, 6000),
    "--gpus=2 --cpus-per-gpu=3 --mem=30000": (1, 2, 6, 30000),
    "--gpus=2 --mem-per-gpu=2000": (1, 2, 1, 4000),
    "-N1-2 --gres=gpu:1": (1, 1, 1, 1000),
    "--exclusive --gres=gpu:1": (1, 4, 16, 64000),
    "--mem=0 --gres=gpu:1": (1, 1, 16, 64000),
    "-n20": (2, 0, 10, 10000),
    "-n5 -c4": (2, 0, 12, 12000),
    "-n12 --mem-per-cpu=8000": (2, 0, 6, 48000),
    "-N2 -n5": (2, 0, 3, 3000),
    "-n6 --ntasks-per-node=4": (2, 0, 4, 4000),
    "-N2 --ntasks-per-node=3 -c2 --gres=gpu:1": (2, 1, 6, 6000),
    "-N1 -n40 --overcommit": (1, 0, 1, 1000),
    "--mincpus=5": (1, 0, 5, 5000),
    "-p defaults --gpus=2": (1, 2, 6, 10000),
    "-p defaults --gpus=2 -c2 --mem=20000": (1, 2, 2, 20000),
}


@pytest.fixture(scope="module")
def slurm():
    cluster = SlurmCluster(CONF)
    try:
        for node, features in ("node1", "a,b"), ("node2", "b,c"):
            cluster.out(
                "root", f"scontrol update NodeName={node} AvailableFeatures={features} ActiveFeatures={features}"
            )
        yield cluster
    finally:
        cluster.close()


def submit(slurm, requests, user="bo"):
    lines = (f"sbatch --parsable -o /dev/null {options} --wrap 'sleep 600'" for options in requests)
    return slurm.out(user, " && ".join(lines)).split()


def translate(slurm, ids, watched=False):
    # This process does not know the cluster's Unix accounts.
    users = dict(map(str.split, slurm.out("root", "squeue -h -a -t all -o '%i %u'").splitlines()))
    with slurm.entered():
        cluster = read_cluster()
        cluster = replace(cluster, jobs={id: replace(job, user=users[id]) for id, job in cluster.jobs.items()})
        limited = limits.read().reached(cluster)
    pools = Pools(cluster)
    return [job_seen([cluster.jobs[id]], cluster, pools, time.time(), watched, limited.get(id)) for id in ids]


def test_slurm_starts_each_request_when_only_its_shape_is_free(slurm):
    seen = translate(slurm, submit(slurm, (f"--hold {options}" for options in SHAPES)))
    slurm.cancel_all()
    requests = [each.spec.request for each in seen]
    found = [(r.nodes, r.each.gpus, r.each.millicpus // 1000, r.each.memory // MEGABYTE) for r in requests]
    assert dict(zip(SHAPES, found, strict=True)) == SHAPES
    refused = {}
    for options, (nodes, gpus, cpus, memory) in SHAPES.items():
        place = f"salloc --no-shell --immediate=5 {'-w node[1-2]' if nodes == 2 else '-w node1 -x node2'}"
        rest = f"-N{nodes} -c{16 - cpus} --mem={64000 - memory}" + (f" --gres=gpu:{4 - gpus}" if gpus < 4 else "")
        done = slurm.run("bo", f"{place} {rest} && " * (cpus < 16) + f"{place} {options}")
        if done.returncode:
            refused[options] = done.stderr
        slurm.cancel_all()
    assert not refused


def test_our_updates_leave_each_request_whole(slurm):
    more = [
        "-N2 --gpus-per-node=2 --ntasks-per-gpu=2 -c2",
        "-N2 -n2 --ntasks-per-node=4",
        "-a0-2 -n4 --ntasks-per-gpu=2",
    ]
    (awaited,) = submit(slurm, ["--hold"])
    requests = [options for options in (*SHAPES, *more) if "defaults" not in options]
    ids = submit(slurm, (f"-p gated -t 60 -d afterok:{awaited} {options}" for options in requests))

    def asked():
        return {id: (job.tasks, job.cpus, job.min_nodes, job.tres) for id, job in read_jobs(ids).items()}

    def change(changes_of):
        left = [updates.of_job(job, changes) for job in read_jobs(ids).values() if (changes := changes_of(job))]
        updates.send(left)
        return not left

    slurm.out("root", "scontrol update PartitionName=gated-fairgpu State=DOWN")
    with slurm.entered():
        before = asked()
        steps = {
            "comment": lambda: updates.send(updates.of_jobs(read_jobs(ids).values(), {"Comment": "it waits"})),
            "guard": lambda: dependants.settle([dependants.Guard(awaited, [], "bo", "wrap")]),
            "restore": dependants.restore_all,
            "update": lambda: control.update(ids, {"priority": -5}),
            "move": lambda: eventually(lambda: change(lambda job: annotations.to_twin(job, "gated-fairgpu", (), ()))),
            "home": lambda: eventually(lambda: change(annotations.to_home)),
            "hold": lambda: control.hold(ids, True, by_owner=True),
            "release": lambda: control.hold(ids, False, by_owner=True),
        }
        for name, step in steps.items():
            step()
            assert asked() == before, name
        assert {job.comment for job in read_jobs(ids).values()} == {"it waits"}
    slurm.out("root", "scontrol update PartitionName=gated-fairgpu State=DOWN")
    slurm.cancel_all()


def test_constraints_allow_the_nodes_that_slurm_allows(slurm):
    constraints = ["a", "b", "a|c", "b&c", "a,b", "(a|c)&b", "a|b&c", "a&b|c", "c|(a&b)", "[a|c]", "b*1"]
    ids = submit(slurm, (f"--hold -C '{each}'" for each in constraints))
    for constraint, seen in zip(constraints, translate(slurm, ids), strict=True):
        tries = {node: f"sbatch --test-only -C '{constraint}' -w {node} --wrap true" for node in ("node1", "node2")}
        allowed = {node for node, command in tries.items() if not slurm.run("bo", command).returncode}
        assert (seen.spec.request.within or {"node1", "node2"}) == allowed, constraint
    slurm.cancel_all()


def test_what_a_down_partition_hides_still_bars_a_job(slurm):
    (running,) = submit(slurm, ["-L matlab"])
    eventually(lambda: slurm.field(running, "State") == "RUNNING")
    expected = {
        "": None,
        "-L matlab": "1 matlab licence",
        "-t 2-0": "above the 1d that partition gated allows",
        "-t 2-0 --time-min=60": None,
        f"-d afterok:{running}": f"waits for job {running} to succeed",
        "--begin=now+100": "may not begin before",
        "--comment='fairgpu: spar'": "Comment='fairgpu: spare'",
    }
    seen = translate(slurm, submit(slurm, (f"-p gated {options}" for options in expected)))
    for part, job in zip(expected.values(), seen, strict=True):
        assert part in job.barred if part else job.barred is None
    watched = translate(slurm, submit(slurm, ["--hold", "--begin=now+100", f"-d afterok:{running}"]), watched=True)
    assert all((job.spec.hold or job.barred) and job.reason is None for job in watched)  # Slurm's word would hide ours.
    slurm.out("root", f"scontrol requeue {running}")
    eventually(lambda: slurm.field(running, "State") == "PENDING")
    assert translate(slurm, [running])[0].barred is None
    slurm.cancel_all()


def test_a_request_survives_the_way_through_sbatch(slurm):
    each = Resources(2, 3000, 4000 * MEGABYTE)
    spec = JobSpec.of(
        user="bo", budget="language", pool="h100", nodes=2, each=each, min_runtime=20 * MINUTE, timeout=HOUR
    ).updated(saves=AT_NOTICE, grace=MINUTE, priority=-5, requeue=False)
    with slurm.entered():
        words = sbatch_options.for_submission(spec, Pools(read_cluster()))
    (seen,) = translate(slurm, submit(slurm, [" ".join(f"'{word}'" for word in words)]))
    assert seen.spec.request == spec.request
    slurm.cancel_all()


@needs_database
def test_accounts_become_budgets_and_their_limits_bar_jobs(slurm):
    changes = """
    add account video parent=vision fairshare=2 description=moving
    add coordinator account=vision names=cy
    modify account language set grptres=gres/gpu=6
    modify user ada set maxjobs=2
    modify qos low set maxtresperuser=gres/gpu=3
    """
    slurm.out("root", "xargs -L1 sacctmgr -i", input=changes)
    with slurm.entered():
        tree = accounts.read()
    found = {each.path: (each.share, each.members, each.managers, each.max_gpus) for each in tree}
    assert found.pop("vision/video")[:2] == (2, ())
    assert found == {
        "root": (0, ("root",), (), None),
        "language": (1, ("bo", "cy"), (), 6),
        "vision": (3, (), ("cy",), None),
        "vision/users": (2, ("ada", "cy"), (), None),
    }
    ids = submit(slurm, ["-p gated"] * 3, "ada") + submit(slurm, ["-p gated -q low --gpus=2"] * 2)
    said = [job.barred and job.barred.partition(",")[0] for job in translate(slurm, ids)]
    ada, bo = "Slurm limits ada in account vision to 2 running jobs", "Slurm limits bo in QOS low to 3 GPUs"
    assert said == [None, None, ada, None, bo]
    slurm.cancel_all()
