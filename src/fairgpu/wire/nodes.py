"""Nodes, their repairs and their maintenance."""

from typing import Literal

from typing_extensions import TypedDict

from fairgpu.wire.jobs import Gpus

NodeState = Literal[
    "ready", "cordoned", "draining", "drained", "repairing", "checking", "broken", "maintenance", "down"
]
RepairState = Literal[
    "waiting", "draining", "repairing", "checking", "escalated", "cleared", "repaired", "resumed", "removed"
]


class Repair(TypedDict):
    """One time that a node fell sick. `problem` is why the last try failed, and `deadline` when this step gives up."""

    id: int
    node: str
    state: RepairState
    source: str
    cause: str
    fatal: bool
    found: str
    drained: str | None
    emptied: str | None
    ended: str | None
    deadline: str | None
    tries: int
    problem: str | None
    needed_person: bool


class Maintenance(TypedDict):
    """A maintenance window. With no `nodes` it is for all of them."""

    id: int
    nodes: list[str]
    start: str
    end: str
    reason: str
    user: str


class SetAside(TypedDict):
    """A GPU that is used outside fairgpu, by its index on the machine. `users` has those who are known."""

    gpu: int
    users: list[str]


class Node(TypedDict):
    """`empty_by` is when the last protection on a draining node ends. `taken_gpus` are held outside fairgpu.

    On one machine, `set_aside` says which those are. `gpu_indices` are of the GPUs that the server manages.
    """

    name: str
    pool: str
    zone: str | None
    state: NodeState
    reason: str | None
    gpus: int
    free_gpus: Gpus
    taken_gpus: int
    gpu_indices: list[int]
    set_aside: list[SetAside]
    cpus: float
    memory: int
    taken_cpus: float
    taken_memory: int
    jobs: list[int]
    reserved_for: int | None
    empty_by: str | None
    repair: Repair | None
    maintenance: Maintenance | None
