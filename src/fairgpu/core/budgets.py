"""The budget tree: who has what share, and who may spend it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import NamedTuple

from fairgpu.errors import BadInput, NotFound, did_you_mean

MAX_DEPTH = 8
MAX_BUDGETS = 5000
MAX_SHARE = 1e12
MAX_LIMIT = 1e15
_NAME = re.compile(r"\w[\w.-]{0,62}")


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def within(path: str, branch: str) -> bool:
    return f"{path}/".startswith(f"{branch}/")


class Move(NamedTuple):
    """A branch of the tree is renamed or moved."""

    old: str
    new: str

    def of(self, path: str) -> str:
        return self.new + path.removeprefix(self.old) if within(path, self.old) else path

    def back(self, path: str) -> str:
        return Move(self.new, self.old).of(path)


@dataclass(frozen=True, slots=True)
class Budget:
    path: str  # A path looks like "language/pretraining".
    share: float
    pool_shares: Mapping[str, float] = field(default_factory=dict)  # In these pools the share differs from `share`.
    purpose: str = ""
    members: tuple[str, ...] = ()
    managers: tuple[str, ...] = ()
    # These limits are optional, and each applies to every pool separately.
    min_gpus: int = 0
    max_gpus: int | None = None
    preempt_after: int = 0  # This is in milliseconds.
    max_gpu_hours: float | None = None  # This limits the usage within one window.
    archived: bool = False

    def __post_init__(self) -> None:
        names = self.path.split("/")
        if len(names) > MAX_DEPTH:
            raise BadInput(f"budget {self.path!r} is nested deeper than the limit of {MAX_DEPTH} levels")
        for name in names:
            if not _NAME.fullmatch(name):
                raise BadInput(f"{name[:80]!r} cannot name a budget: use up to 63 letters, digits, '.', '_' or '-'")
        if not all(0 <= share <= MAX_SHARE for share in (self.share, *self.pool_shares.values())):
            raise BadInput(f"the share of {self.path!r} must be a number from 0 to {MAX_SHARE:g}")
        for key in ("min_gpus", "max_gpus", "preempt_after", "max_gpu_hours"):
            if not 0 <= (getattr(self, key) or 0) <= MAX_LIMIT:
                raise BadInput(f"the {key} of {self.path!r} must be from 0 to {MAX_LIMIT:g}")
        if self.max_gpus is not None and self.min_gpus > self.max_gpus:
            raise BadInput(f"budget {self.path!r} has min_gpus {self.min_gpus} above its max_gpus {self.max_gpus}")

    @property
    def parent(self) -> str:
        """The parent's path, or "" at the top."""
        return parent_of(self.path)

    @property
    def people(self) -> tuple[str, ...]:
        return self.members + self.managers

    def share_in(self, pool: str) -> float:
        return self.pool_shares.get(pool, self.share)


class BudgetTree:
    """An immutable tree. Iterating gives parents before their children. Archived budgets are set aside."""

    def __init__(self, budgets: Iterable[Budget]) -> None:
        by_path = {budget.path: budget for budget in budgets}
        self.archived = {path: budget for path, budget in by_path.items() if budget.archived}
        self._budgets = {path: budget for path, budget in by_path.items() if not budget.archived}
        if not 1 <= len(self._budgets) <= MAX_BUDGETS:
            raise BadInput(f"there must be from 1 to {MAX_BUDGETS:,} budgets, not {len(self._budgets):,}")
        self._lineages: dict[str, tuple[Budget, ...]] = {}
        self._children: dict[str, list[Budget]] = {path: [] for path in ("", *self._budgets)}
        for budget in self._budgets.values():
            if budget.parent not in self._children:
                raise BadInput(f"budget {budget.path!r} has no parent: create {budget.parent!r} first")
            self._children[budget.parent].append(budget)

    def __iter__(self) -> Iterator[Budget]:
        return self._below("")

    def __contains__(self, path: str) -> bool:
        return path in self._budgets

    def __getitem__(self, path: str) -> Budget:
        if path in self.archived:
            raise NotFound(f"budget {path!r} is archived. A manager can bring it back with `fairgpu budget restore`")
        if path not in self._budgets:
            raise NotFound(f"there is no budget {path[:200]!r}. {did_you_mean(path, list(self._budgets))}")
        return self._budgets[path]

    def _below(self, path: str) -> Iterator[Budget]:
        for child in self._children[path]:
            yield child
            yield from self._below(child.path)

    def everything(self) -> list[Budget]:
        """Every budget, with the archived ones last."""
        return [*self, *self.archived.values()]

    def children(self, path: str) -> list[Budget]:
        return self._children[path]

    def leaves(self) -> list[Budget]:
        return [budget for budget in self if not self._children[budget.path]]

    def lineage(self, path: str) -> tuple[Budget, ...]:
        """The budget and its ancestors, nearest first."""
        if path not in self._lineages:
            budget = self[path]
            self._lineages[path] = (budget, *self.lineage(budget.parent)) if budget.parent else (budget,)
        return self._lineages[path]

    def claim(self, path: str, pool: str) -> float:
        """The fraction of the pool that the budget is due: 70% of 50% is 35%."""
        claim = 1.0
        for budget in self.lineage(path):
            total = sum(sibling.share_in(pool) for sibling in self._children[budget.parent])
            claim *= budget.share_in(pool) / total if total else 0.0
        return claim

    def claims(self, pool: str) -> dict[str, float]:
        """Every budget's claim, in one pass over the tree."""
        totals = {path: sum(child.share_in(pool) for child in below) for path, below in self._children.items()}
        claims: dict[str, float] = {}
        for budget in self:
            total = totals[budget.parent]
            claims[budget.path] = claims.get(budget.parent, 1.0) * (budget.share_in(pool) / total if total else 0.0)
        return claims

    def names(self, path: str, user: str) -> bool:
        """Whether the user is a member or a manager of the budget, or of one above it."""
        return any(user in budget.members or user in budget.managers for budget in self.lineage(path))

    def memberships(self, path: str, user: str) -> tuple[str, ...]:
        """The budgets of a lineage, from the nearest one that names the user upwards."""
        lineage = self.lineage(path) if path in self else ()
        return tuple(budget.path for budget in dropwhile(lambda budget: user not in budget.people, lineage))

    def is_open(self, path: str) -> bool:
        """Whether anyone may spend the budget, because neither it nor any budget above it lists members."""
        return not any(budget.members for budget in self.lineage(path))


DEFAULT_TREE = BudgetTree([Budget("default", 1)])
