"""scenario.yaml: a cluster, its budgets, and what happens to it. Times are milliseconds."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from fairgpu.budgets.settings import read_budgets, weak_minimums
from fairgpu.config import read_policy
from fairgpu.core.budgets import BudgetTree
from fairgpu.core.policy import Policy
from fairgpu.errors import BadInput, did_you_mean
from fairgpu.figures.history import SimNode
from fairgpu.files import read_text
from fairgpu.sim.jobs_file import SimJob, load_jobs
from fairgpu.units import AT_NOTICE
from fairgpu.yaml_values import MAX_BYTES, Reader, Value, parse_document, unread

__all__ = ["Fault", "Scenario", "SimJob", "SimNode", "load_scenario"]

MAX_NODES = 20_000
MAX_GPUS_PER_NODE = 1024


@dataclass(frozen=True, slots=True)
class Fault:
    node: str
    at: int
    kind: Literal["degraded", "dead"]
    repair_time: int


@dataclass(frozen=True, slots=True)
class Scenario:
    name: str
    nodes: tuple[SimNode, ...]
    budgets: BudgetTree
    policy: Policy
    jobs: tuple[SimJob, ...]  # The jobs are sorted by time of submission.
    faults: tuple[Fault, ...]  # The faults are sorted by time.
    until: int
    measure_from: int = 0
    stop_time: int = 0
    restart_time: int = 0


def load_scenario(path: Path, warn: Callable[[str], None] = lambda _: None) -> Scenario:
    """Reads a scenario file, or the scenario.yaml in a folder, and the jobs that it names."""
    if path.is_dir():
        path /= "scenario.yaml"
    document = parse_document(read_text(path, MAX_BYTES), str(path))
    sections = document.fields(_SECTIONS, required=["nodes", "budgets", "jobs", "simulation"])
    nodes, budgets, policy = sections["nodes"], sections["budgets"], sections.get("policy", Policy())
    pools: dict[str, list[int]] = {}
    for node in nodes:
        pools.setdefault(node.pool, []).append(node.gpus)
    for budget in budgets:
        if unknown := budget.pool_shares.keys() - pools.keys():
            pool = min(unknown)
            hint = did_you_mean(pool, list(pools))
            raise BadInput(f"{path}: budget {budget.path!r} has a share in {pool[:80]!r}, which is no pool. {hint}")
    for warning in weak_minimums(budgets):
        warn(f"{path}: {warning}")
    saves = sections["simulation"].pop("checkpoint_every", AT_NOTICE)
    return Scenario(
        name=path.resolve().parent.name if path.stem == "scenario" else path.stem,
        nodes=nodes,
        budgets=budgets,
        policy=policy,
        faults=_faults(sections["faults"], nodes) if "faults" in sections else (),
        jobs=load_jobs(path.parent / sections["jobs"], pools, budgets, policy, warn, saves),
        **sections["simulation"],
    )


def _nodes(section: Value) -> tuple[SimNode, ...]:
    keys: dict[str, Reader] = {
        "name": _name,
        "pool": _name,
        "count": lambda value: value.whole(1, MAX_NODES),
        "gpus": lambda value: value.whole(1, MAX_GPUS_PER_NODE),
    }
    nodes: dict[str, SimNode] = {}
    for entry in section.items():
        group = entry.fields(keys, required=["name", "count", "gpus"])
        if f"{group['name']}-0" in nodes:
            raise entry.error(f"two groups of nodes are called {group['name']!r}: rename one, and give both one 'pool'")
        if len(nodes) + group["count"] > MAX_NODES:
            raise entry.error(f"there are more nodes than the limit of {MAX_NODES:,}")
        for name in (f"{group['name']}-{i}" for i in range(group["count"])):
            nodes[name] = SimNode(name, group.get("pool", group["name"]), group["gpus"])
    if not nodes:
        raise section.error("there are no nodes: add some, as in [{name: h100, count: 4, gpus: 8}]")
    return tuple(nodes.values())


def _faults(section: Value, nodes: tuple[SimNode, ...]) -> tuple[Fault, ...]:
    names = dict.fromkeys(node.name for node in nodes)
    keys: dict[str, Reader] = {"node": Value.text, "at": _time, "kind": _kind, "repair_time": _time}
    faults = []
    for entry in section.items():
        fault = Fault(**entry.fields(keys, required=keys))
        if fault.node not in names:
            raise entry.error(f"there is no node {fault.node[:80]!r}. {did_you_mean(fault.node, list(names))}")
        faults.append(fault)
    return tuple(sorted(faults, key=lambda fault: fault.at))


def _simulation(section: Value) -> dict[str, Any]:
    keys = dict.fromkeys(["until", "measure_from", "stop_time", "restart_time", "checkpoint_every"], _time)
    times = section.fields(keys, required=["until"])
    if times.get("measure_from", 0) >= times["until"]:
        raise section.error("'until' must be later than 'measure_from' (0 if not given), or nothing is measured")
    if times.get("checkpoint_every") == 0:
        raise section.error("'checkpoint_every' must be longer than 0: leave it out if jobs save when told to stop")
    return times


def _time(value: Value) -> int:
    """A duration, in which a bare number is seconds, as it is in jobs.csv."""
    if isinstance(value.content, str) and re.fullmatch(r"[0-9]*\.?[0-9]+", value.content[:50]):
        value = replace(value, content=value.content + "s")
    return value.duration()


def _name(value: Value) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,62}", value.text()):
        raise value.expected("a name of up to 63 letters, digits, '.', '_' or '-'")
    return value.text()


def _kind(value: Value) -> str:
    if (kind := value.text().lower()) not in ("degraded", "dead"):
        raise value.expected("'degraded' or 'dead'")
    return kind


def _file_name(value: Value) -> str:
    if not isinstance(value.content, str) or not value.text() or not value.text().isprintable():
        raise value.expected("the name of a file, such as jobs.csv")
    return value.text().replace("\\", "/")


_SECTIONS: dict[str, Reader] = {
    "nodes": _nodes,
    "budgets": read_budgets,
    "policy": read_policy,
    "jobs": _file_name,
    "faults": unread,
    "simulation": _simulation,
}
