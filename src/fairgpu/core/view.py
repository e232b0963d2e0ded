"""The scheduler without its mutators, for code that only reads it."""

from collections.abc import Mapping
from typing import Protocol

from fairgpu.core.books.pool import Pool
from fairgpu.core.budgets import BudgetTree
from fairgpu.core.eligibility import Eligibility
from fairgpu.core.model import Job
from fairgpu.core.node import Node
from fairgpu.core.planning.decisions import Planner
from fairgpu.core.policy import Policy
from fairgpu.core.waiting import Waiting
from fairgpu.spec import Request


class SchedulerView(Protocol):
    @property
    def now(self) -> int: ...
    @property
    def policy(self) -> Policy: ...
    @property
    def tree(self) -> BudgetTree: ...
    @property
    def paused(self) -> str | None: ...
    @property
    def jobs(self) -> Mapping[int, Job]: ...
    @property
    def nodes(self) -> Mapping[str, Node]: ...
    @property
    def pools(self) -> Mapping[str, Pool]: ...
    @property
    def planners(self) -> Mapping[str, Planner]: ...
    @property
    def eligibility(self) -> Eligibility: ...
    @property
    def waiting(self) -> Waiting: ...
    def check(self, request: Request) -> None: ...
