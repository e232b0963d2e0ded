"""Scenarios of a few jobs, written in a line or two."""

from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.core.policy import Policy
from fairgpu.sim.engine import Simulation
from fairgpu.sim.scenario import Scenario, SimJob, SimNode
from fairgpu.sim.violations import violations
from fairgpu.units import AT_NOTICE, DAY, HOUR, MINUTE, SECOND


def job(
    id, submit=0, duration=HOUR, *, budget="a", pool="n", nodes=1, gpus=8, min_runtime=HOUR, tag="", saves=AT_NOTICE
):
    return SimJob(id, submit, budget, f"user-of-{budget}", pool, nodes, gpus, duration, min_runtime, tag, saves=saves)


def scenario(*jobs, pools=None, budgets=None, faults=(), **settings):
    """By default: one node n-0 of eight GPUs, equal budgets a and b, and one day."""
    nodes = tuple(SimNode(f"{pool}-{i}", pool, 8) for pool, n in (pools or {"n": 1}).items() for i in range(n))
    tree = BudgetTree(budgets or [Budget("a", 1), Budget("b", 1)])
    usual = {"name": "test", "policy": Policy(), "until": DAY, "stop_time": 10 * SECOND, "restart_time": 2 * MINUTE}
    jobs = tuple(sorted(jobs, key=lambda job: job.submit))
    faults = tuple(sorted(faults, key=lambda fault: fault.at))
    return Scenario(nodes=nodes, budgets=tree, jobs=jobs, faults=faults, **usual | settings)


def play(*jobs, **settings):
    played = scenario(*jobs, **settings)
    history = Simulation(played).run()
    assert violations(played, history) == []
    return history
