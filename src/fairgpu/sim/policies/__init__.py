"""The policies that a simulation can compare: fairgpu's own, and models of other schedulers on the same lifecycle."""

from collections.abc import Callable
from typing import NamedTuple

from fairgpu.core.books.pool import Pool
from fairgpu.core.planning.decisions import Planner
from fairgpu.core.planning.planner import FairPlanner
from fairgpu.sim.policies.hadoop import HadoopPlanner
from fairgpu.sim.policies.priority import PriorityPlanner
from fairgpu.sim.policies.published import PublishedPlanner
from fairgpu.sim.policies.slurm import SlurmPlanner


class SimPolicy(NamedTuple):
    description: str
    planner: Callable[[Pool], Planner]


POLICIES: dict[str, SimPolicy] = {
    "fairgpu": SimPolicy("The policy that the server runs", FairPlanner),
    "published": SimPolicy("Ai2's published design, without fairgpu's additions", PublishedPlanner),
    "fair-tree": SimPolicy("A model of Slurm: Fair Tree and backfill, with no preemption", SlurmPlanner),
    "hadoop": SimPolicy("A model of Hadoop's Fair Scheduler: current use, and preemption on timeouts", HadoopPlanner),
    "priority": SimPolicy("A model of Ai2's earlier scheduler: priority levels and slot limits", PriorityPlanner),
}
