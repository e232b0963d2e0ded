"""Refusals name their cause and change nothing."""

import pickle
from math import inf, nan

import pytest

from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.core.model import NodeState, State
from fairgpu.errors import BadInput
from fairgpu.spec import Resources
from fairgpu.units import HOUR
from tests.support.core import Cluster, request
from tests.support.situations import tree

BUDGETS = {"vision": {"max_gpus": 8}, "vision/video": 1, "speech": 1}


@pytest.fixture
def c():
    c = Cluster(2, BUDGETS)
    c.submit("vision/video", 4, HOUR)
    return c


def refusal(c, action):
    before = pickle.dumps((c.scheduler.jobs, c.scheduler.pools, c.scheduler.tree))
    with pytest.raises(BadInput) as refused:
        action()
    assert pickle.dumps((c.scheduler.jobs, c.scheduler.pools, c.scheduler.tree)) == before
    assert c.plan() == []
    return str(refused.value)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (request("speach", 1, HOUR), "Did you mean 'speech'?"),
        (request("vision", 1, HOUR), "such as vision/video"),
        (request("vision/video", 8, HOUR, nodes=2), "'vision' may hold 8 GPUs, not 16"),
        (request("speech", 1, 8 * HOUR + 1), "above the cap of 8h"),
        (request("speech", 1, 2 * HOUR, timeout=HOUR), "longer than the timeout"),
        (request("speech", 1, HOUR, pool="h10"), "Did you mean 'h100'?"),
        (request("speech", 9, HOUR), "can never fit"),
        (request("speech", 1, HOUR, nodes=3), "can never fit"),
        (request("speech", 1, HOUR, cpus=65), "can never fit"),
        (request("speech", 0, HOUR, memory=513), "can never fit"),
    ],
)
def test_a_job_that_could_never_run_is_refused(c, asked, message):
    assert message in refusal(c, lambda: c.enqueue(asked))


def test_a_job_may_wait_for_nodes_that_are_out_of_service(c):
    c.set_node("n1", NodeState.DOWN)
    assert c.state(c.submit("speech", 8, 8 * HOUR, nodes=2)) is State.QUEUED


def test_a_job_must_fit_on_one_kind_of_node(c):
    c.set_node("n1", capacity=Resources(2, 128_000, 512))
    assert "can never fit" in refusal(c, lambda: c.enqueue(request("speech", 8, HOUR, cpus=128)))


@pytest.mark.parametrize(
    "budgets",
    [{"speech": 1}, BUDGETS | {"vision/video/long": 1}, BUDGETS | {"vision": {"max_gpus": 2}}],
    ids=["removed", "divided", "capped"],
)
def test_a_tree_that_would_strand_a_job_is_refused(c, budgets):
    assert "job 1 is charged to 'vision/video'" in refusal(c, lambda: c.scheduler.set_budgets(tree(budgets)))


@pytest.mark.parametrize(
    "fields",
    [
        *({"path": path} for path in ("", "a//b", "a b", "@ann", "a\n", "x" * 64, "/".join("abcdefghi"), "orphan/a")),
        *({"share": share} for share in (-1, nan, inf)),
        *({"max_gpu_hours": hours} for hours in (-1, nan, inf, 1e308)),
        {"pool_shares": {"h100": -1}},
        {"min_gpus": 3, "max_gpus": 2},
        {"min_gpus": -1},
        {"preempt_after": -1},
    ],
    ids=str,
)
def test_a_senseless_budget_is_refused(fields):
    with pytest.raises(BadInput):
        BudgetTree([Budget(**{"path": "a", "share": 1, **fields})])
