"""Slurm's records become nodes and requests. tests/slurm/test_requests.py checks the same against a real Slurm."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairgpu.executors.slurm import accounts, options, sbatch_options, shapes
from fairgpu.executors.slurm.limits import Limits
from fairgpu.executors.slurm.nodes import Pools
from fairgpu.executors.slurm.records import Booking, Cluster, Gres, Partition, SlurmJob, SlurmNode
from fairgpu.executors.slurm.translation import job_seen
from fairgpu.spec import UNSET, Held, Resources
from fairgpu.units import HOUR, MINUTE

NOW, GIGABYTE = 1_800_000_000, 1 << 30


def gpus(count, type=None):
    return (Gres("gpu", type, count),)


def node(name, gres=(), features="", states="IDLE", **more):
    fields = {"cpus": 16, "memory": 64 * GIGABYTE, "gres": gres, "features": frozenset(features.split())} | more
    return SlurmNode(name, frozenset(states.split()), **fields)


def cluster_of(*nodes, bookings=(), selection="CR_CORE_MEMORY", **others):
    names = frozenset(each.name for each in nodes)
    partitions = [Partition("p", "DOWN", names), Partition("p-fairgpu", "DOWN", names, {"Alternate": "p"})]
    partitions += [Partition(name, "UP", frozenset(members)) for name, members in others.items()]
    by_name = {each.name: each for each in nodes}
    return Cluster({}, by_name, {p.name: p for p in partitions}, bookings, {"SelectTypeParameters": selection})


LAB = cluster_of(
    node("a1", gpus(8, "a100"), "ib rack1"),
    node("h1", gpus(4, "h100"), "ib rack1"),
    node("h2", gpus(4, "h100"), "rack2"),
    node("h3", gpus(4, "h100"), "ib rack2"),
    node("c1"),
    cpu=["c1"],
)


def job(**fields):
    return SlurmJob(**{"id": "7", "user": "ada", "state": "PENDING", "partitions": ("p",), "submitted": NOW} | fields)


def seen(cluster=LAB, watched=False, **fields):
    return job_seen([job(**fields)], cluster, Pools(cluster), NOW, watched)


def request(cluster=LAB, **fields):
    found = seen(cluster, **fields)
    assert found.barred is None
    return found.spec.request


@pytest.mark.parametrize(
    ("gres", "features", "pool"),
    [
        (gpus(4, "H100"), "a100", "h100"),
        (gpus(4), "avx512 ib100 rack1 volta v100-32gb", "v100-32gb"),
        (gpus(4), "avx512 e5-2680", "gpu"),
        ((), "a100", "cpu"),
        (gpus(2, "3g.40gb") + gpus(7, "1g.10gb"), "", "1g.10gb_3g.40gb"),
    ],
)
def test_a_pool_is_a_kind_of_gpu(gres, features, pool):
    assert Pools(LAB).seen(node("n", gres, features)).pool == pool


@pytest.mark.parametrize(
    ("states", "reason", "cordoned", "down"),
    [
        ("MIXED DRAIN", "fan", True, False),
        ("MIXED DRAIN", "fairgpu: fan", False, False),
        ("DOWN DRAIN", "fairgpu: fan", False, True),
        ("ALLOCATED NOT_RESPONDING", "", True, False),
        ("IDLE POWERING_UP NOT_RESPONDING", "", False, False),
        ("UNKNOWN", "", False, False),
        ("UNKNOWN NOT_RESPONDING", "", True, False),
        ("IDLE POWERED_DOWN", "", False, False),
        ("IDLE MAINTENANCE RESERVED", "", False, False),
    ],
)
def test_a_node_is_down_only_when_slurm_has_given_up_its_jobs(states, reason, cordoned, down):
    found = Pools(LAB).seen(node("n", states=states, reason=reason))
    assert (bool(found.cordon), bool(found.down)) == (cordoned, down)


@pytest.mark.parametrize(
    ("fields", "pool", "within", "including"),
    [
        ({}, "a100,h100", None, ""),
        ({"gres_per_node": ()}, "cpu,a100,h100", None, ""),
        ({"gres_per_node": (), "partitions": ("cpu", "p")}, "cpu,a100,h100", None, ""),
        ({"gres_per_node": gpus(1, "h100")}, "h100", None, ""),
        ({"gres_per_node": gpus(5)}, "a100", None, ""),
        ({"features": "ib"}, "a100,h100", "a1 h1 h3", ""),
        ({"features": "[rack1|rack2]", "min_nodes": 2}, "h100", "h2 h3", ""),
        ({"features": "[rack1*1&rack2*1]", "min_nodes": 2, "excluded_nodes": ("a1",)}, "h100", None, "h1 h2"),
        ({"excluded_nodes": ("a1",)}, "h100", None, ""),
        ({"required_nodes": ("h2",), "min_nodes": 2}, "h100", None, "h2"),
    ],
)
def test_options_narrow_the_nodes(fields, pool, within, including):
    found = request(**{"gres_per_node": gpus(1)} | fields)
    assert (found.pool, found.within, found.including) == (pool, within and set(within.split()), set(including.split()))


def test_a_job_that_lists_a_watched_partition_too_is_planned_only_in_the_governed_one():
    cluster = replace(LAB, partitions=LAB.partitions | {"p": Partition("p", "DOWN", frozenset({"a1"}))})
    assert request(cluster, partitions=("cpu", "p")).pool == "a100"


def test_cpus_are_whole_cores_and_memory_counts_only_if_slurm_counts_it():
    threaded = node("n", threads_per_core=2)
    asked = {"cpus": 3, "cpus_per_task": 3, "memory_per_cpu": GIGABYTE}
    assert request(cluster_of(threaded), **asked).each == Resources(0, 4000, 4 * GIGABYTE)
    assert request(cluster_of(threaded), threads_per_core=1, **asked).each == Resources(0, 6000, 3 * GIGABYTE)
    uncounted = cluster_of(threaded, selection="CR_CORE")
    assert request(uncounted, memory_per_node=0).each == Resources(0, 2000, 0)
    assert Pools(uncounted).held("n", (), 2, GIGABYTE) == Held((), 2000, 0)


def test_shards_are_a_fraction_and_a_type_on_a_mixed_node_is_sure_to_be_free():
    cluster = cluster_of(node("n", (*gpus(2), Gres("shard", None, 8))))
    asked = (Gres("shard", None, 1),)
    assert request(cluster, gres_per_node=asked).each.fraction == 25
    assert Pools(cluster).held("n", (1,), 1, 0, asked) == Held((1,), 1000, 0, 25)
    mixed = cluster_of(node("n", gpus(2, "a100") + gpus(1, "t4")))
    assert [request(mixed, gres_per_node=gpus(1, type)).each.gpus for type in (None, "a100", "t4")] == [1, 2, 3]


def test_a_job_that_spans_pools_gets_its_nodes_in_one_and_slurm_adds_the_rest():
    whole = job(min_nodes=4, gres_per_node=gpus(4))
    found = shapes.shape([whole], Pools(LAB))
    assert (found.pools, found.nodes, found.each.gpus, found.is_whole) == (("h100",), 3, 4, False)
    assert "can never fit" in seen(min_nodes=5, gres_per_node=gpus(4)).barred


def test_the_parts_of_a_heterogeneous_job_are_one_request():
    pools = Pools(LAB)
    parts = [job(id="7+0", gres_per_node=gpus(2)), job(id="7+1", min_nodes=2, cpus=8, cpus_per_task=4)]
    found = job_seen(parts, LAB, pools, NOW, False)
    assert (found.reference, found.spec.request.nodes, found.spec.request.each) == ("7", 3, Resources(2, 4000))
    assert shapes.split(parts, ["h1", "h2", "h3"], pools) == [["h1"], ["h2", "h3"]]
    parts[1] = job(id="7+1", partitions=("cpu",))
    assert shapes.split(parts, ["h1"], pools) == [["h1"], []]


@given(st.lists(st.tuples(st.integers(1, 8), st.sampled_from("ab")), min_size=1, max_size=5), st.integers(1, 30))
def test_a_job_can_never_fit_only_if_the_cluster_has_too_few_gpus(sizes, total):
    cluster = cluster_of(*(node(f"n{i}", gpus(*size)) for i, size in enumerate(sizes)))
    pools = Pools(cluster)
    found = shapes.shape([job(gres_per_job=gpus(total))], pools)
    assert bool(found.problem) == (total > sum(size for size, _ in sizes))
    if not found.problem:
        for pool in found.pools:
            usable = [h for name, h in pools.hardware.items() if h.pool == pool and name in (found.within or [name])]
            assert sum(each.has("gpu") >= found.each.gpus for each in usable) >= found.nodes
        assert found.nodes * found.each.gpus >= total or found.including


def test_reservations_keep_their_jobs_in_and_others_out():
    booking = Booking("demo", frozenset({"a1", "h1"}), NOW + 3600, NOW + 7200)
    soon, now = replace(LAB, bookings=(booking,)), replace(LAB, bookings=(booking._replace(starts=NOW),))
    asked = {"gres_per_node": gpus(1)}
    assert request(soon, time_limit=1800, **asked).within is None
    assert request(soon, time_limit=7200, **asked).within == {"h2", "h3"}
    assert "reservation demo" in seen(soon, gres_per_node=gpus(8)).barred
    assert "begins at" in seen(soon, reservation="demo", **asked).barred
    assert request(now, reservation="demo", **asked).within == {"a1", "h1"}


@pytest.mark.parametrize(
    ("fields", "min_runtime", "debug"),
    [
        ({}, UNSET, False),
        ({"time_limit": 7200}, 2 * HOUR, False),
        ({"time_limit": 7200, "time_min": 600}, 10 * MINUTE, False),
        ({"time_limit": 7200, "comment": "fairgpu: min-runtime=3h"}, 2 * HOUR, False),
        ({"time_limit": 7200, "qos": "gpu-debug"}, UNSET, True),
        ({"time_limit": 7200, "qos": "scavenger"}, 0, False),
        ({"time_limit": 7200, "qos": "non-preemptible"}, 2 * HOUR, False),
        ({"qos": "debug", "comment": "fairgpu: spare"}, 0, False),
        ({"comment": "mine [fairgpu: spare work waits]"}, UNSET, False),
    ],
)
def test_the_contract(fields, min_runtime, debug):
    spec = seen(**fields).spec
    assert (spec.request.min_runtime, spec.debug) == (min_runtime, debug)


def test_an_interactive_job_neither_saves_nor_is_requeued():
    found = request(batch=False, comment="fairgpu: saves=notice", nice=5)
    assert (found.saves, found.requeue, found.priority) == (None, False, -5)


@pytest.mark.parametrize(
    ("fields", "watched", "part"),
    [
        ({"reason": "PartitionDown"}, False, None),
        ({"reason": "Dependency"}, False, None),
        ({"dependency": "afterok:5(failed)"}, False, "scontrol update JobId=7 Dependency="),
        ({"dependency": "afterok:5(failed)?afterany:6_*(unfulfilled)"}, False, "it waits for job 6 to end"),
        ({"dependency": "singleton(unfulfilled)"}, False, "other jobs of that name"),
        ({"eligible": NOW + 121}, False, "may not begin"),
        ({"eligible": NOW + 121, "restarts": 1}, False, None),
        ({"eligible": NOW + 3600, "restarts": 1}, False, "may not begin"),
        ({"priority": 0, "reason": "JobHeldAdmin"}, False, "administrator"),
        ({"reason": "Priority", "comment": "fairgpu: spar"}, True, None),
        ({"reason": "QOSMaxGRESPerUser"}, True, "QOSMaxGRESPerUser"),
        ({"state": "RUNNING", "comment": "fairgpu: spar"}, False, None),
    ],
)
def test_only_what_slurm_would_not_start_is_barred(fields, watched, part):
    found = seen(watched=watched, **fields)
    assert part in found.barred if part else found.barred is None
    assert bool(found.reason) == (watched and not part)  # A bar is reason enough.


@pytest.mark.parametrize(
    ("comment", "values"),
    [
        ("fairgpu: saves=notice spare", {"saves": 0, "spare": None}),
        ("lr sweep; FairGPU:--Saves 1h, --grace=2m; seed=3", {"saves": HOUR, "grace": 2 * MINUTE}),
        ("fairgpu --min_runtime=1h for the paper", {"min-runtime": HOUR}),
        ("trying fairgpu: does it work?", {}),
        ("fairgpu: saves time and money", {}),
        ("fairgpu: space test", {}),
        ("fairgpu debug session, in /opt/fairgpu:x=1", {}),
    ],
)
def test_options_are_found_among_prose(comment, values):
    found = options.parse(comment)
    assert (found.values, found.problem) == (values, None)


@pytest.mark.parametrize(
    ("comment", "mended"),
    [
        ("fairgpu: saves=notcie; mine", "fairgpu: saves=notice; mine"),
        ("fairgpu: save=1h", "fairgpu: saves=1h"),
        ("fairgpu: debgu", "fairgpu: debug"),
        ("fairgpu: grace=90", "fairgpu: grace=90s"),
        ("fairgpu: spare debug", "fairgpu: spare"),
        ("fairgpu: spare colour=red", "fairgpu: spare"),
    ],
)
def test_a_typo_comes_with_its_mend(comment, mended):
    found = options.parse(comment)
    assert (bool(found.problem), found.mended) == (True, mended)


@given(
    st.lists(st.sampled_from(["fairgpu:", "spare", "saves", "=", "1h", " ", ";", "--", "x", "[", "\n"])).map("".join)
)
def test_options_can_be_written_into_any_comment(comment):
    values = {"saves": HOUR, "debug": None}
    assert options.parse(options.write(values, comment)).values == values


def test_an_update_keeps_the_owners_text():
    changes = {"min_runtime": HOUR, "priority": -3, "budget": "research/vision/users"}
    assert sbatch_options.for_update("mine; fairgpu: spare saves=notice", changes) == {
        "Nice": "3",
        "Account": "vision",
        "Comment": "fairgpu: saves=notice min-runtime=1h; mine",
    }


def association(account, user="", parent="", share="1", **limits):
    return {
        "account": account,
        "user": user,
        "partition": "",
        "parentname": parent,
        "share": share,
        "grptres": "",
    } | limits


def test_an_account_with_fairshare_parent_makes_way_for_its_children():
    rows = [association("all", parent="root", share="parent"), association("r&d", parent="all", share="5")]
    assert [(each.path, each.share) for each in accounts.tree(rows, [], True)] == [("r_d", 5)]
    assert accounts.tree([association("root"), association("root", "ada")], [], True) is None


def test_a_job_that_waits_for_something_else_takes_no_room_under_a_limit():
    jobs = [
        job(id="1", state="RUNNING", account="x"),
        job(id="2", priority=0, account="x"),
        job(id="3", account="x"),
        job(id="4", account="x", qos="free"),
        job(id="5", account="x"),
    ]
    limits = Limits([association("x", "ada", maxjobs="2")], [{"name": "free", "maxjobspu": "9"}], {})
    assert set(limits.reached(replace(LAB, jobs={each.id: each for each in reversed(jobs)}))) == {"5"}
