"""The server's memory, as a bundle of small states. All of it can be loaded again from the database at any time.

A request's handler is given the bundle, and passes on only the parts that a function uses.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from fairgpu.budgets.state import Budgets, BudgetsView
from fairgpu.controller.tokens import Tokens, TokensView
from fairgpu.controller.webhooks.job_events import JobEvents
from fairgpu.core.budgets import DEFAULT_TREE
from fairgpu.core.model import Event
from fairgpu.core.policy import Policy
from fairgpu.core.reported import EngineScheduler
from fairgpu.core.verify import Verifier
from fairgpu.core.view import SchedulerView
from fairgpu.errors import FairgpuError
from fairgpu.executors.belongings import Belongings
from fairgpu.health.maintenance import Windows, WindowsView
from fairgpu.health.repair_rules import Repair
from fairgpu.health.repairs import Repairs
from fairgpu.state.jobs import Jobs, JobsView
from fairgpu.state.nodes import Nodes, NodesView
from fairgpu.store.records import Writes
from fairgpu.store.store import Store
from fairgpu.telemetry.activity import Activities


@dataclass(frozen=True, eq=False)
class LabView:
    """What a reader is given. No part has a method that changes it, so mypy refuses a reader that writes."""

    scheduler: SchedulerView
    jobs: JobsView
    nodes: NodesView
    tokens: TokensView
    budgets: BudgetsView
    repairs: Mapping[str, Repair]
    windows: WindowsView


@dataclass(frozen=True, eq=False)
class Lab(LabView):
    """What a command is given. Each part records its changes, and `plan` gathers them for the commit."""

    scheduler: EngineScheduler
    jobs: Jobs
    nodes: Nodes
    tokens: Tokens
    budgets: Budgets
    repairs: Repairs
    windows: Windows
    activities: Activities
    job_events: JobEvents
    writes: Writes
    verifier: Verifier

    def plan(self) -> tuple[list[Event], Writes]:
        """End the step: run the core, check its plan, and hand over what must be committed."""
        events = self.scheduler.plan()
        self.verifier.check(events)
        self.activities.end_step(events, save_all=self.budgets.moved)  # Memory is loaded again after a move.
        self.jobs.end_step(events)
        # Budgets come last, so that a move also renames the rows that this step writes.
        for feature in (self.repairs, self.activities, self.budgets):
            self.writes.add(feature.take_statements())
        if past := self.writes.past:
            events = [event for event in events if event.job.id not in past]
        return events, self.writes.take()


def load(store: Store, policy: Policy, now: int, belongings: Belongings | None = None) -> tuple[Lab, int]:
    """Returns the lab, and the number of commits that it reflects.

    Loading takes several reads. They agree unless another server has taken over in between, which raises Deposed.
    """
    try:
        return _load(store, policy, now, belongings)
    except FairgpuError:
        raise
    except Exception:
        store.counters()  # This checks the epoch.
        raise


def _load(store: Store, policy: Policy, now: int, belongings: Belongings | None) -> tuple[Lab, int]:
    tree, writes = store.budgets(), Writes()
    scheduler = EngineScheduler(policy, tree or DEFAULT_TREE)
    budgets = Budgets(store, scheduler, writes, is_default=tree is None)
    commits, last_job_id, last_token_id = store.counters()
    nodes = Nodes(store, scheduler, writes)
    scheduler.advance(now)
    windows = Windows(store, scheduler, writes, nodes)
    repairs = Repairs(store, scheduler, writes, nodes, windows)
    jobs = Jobs(store, scheduler, writes, nodes, last_job_id)
    if belongings:
        jobs.belongings = budgets.belongings = belongings
    tokens = Tokens(store, jobs, writes, last_token_id)
    parts = Activities(jobs), JobEvents(store), writes, Verifier(scheduler.nodes)
    return Lab(scheduler, jobs, nodes, tokens, budgets, repairs, windows, *parts), commits
