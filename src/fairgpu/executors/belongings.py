"""The secrets and volumes that the server's configuration gives to budgets, and whose jobs get them.

A job gets a budget's belongings if it is charged within that budget, and its owner is a member or a manager there.
Being free to charge the budget is not enough. Anyone may charge an open one, and so may the managers above it.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fairgpu.core.budgets import BudgetTree, within
from fairgpu.errors import BadInput, did_you_mean
from fairgpu.text import some


class Volume(NamedTuple):
    claim: str
    path: str  # The job finds it here.
    sub_path: str = ""  # Only this folder of the claim is mounted.
    read_only: bool = False


class Owned(NamedTuple):
    secrets: tuple[str, ...] = ()
    volumes: tuple[Volume, ...] = ()


@dataclass(frozen=True, slots=True)
class Belongings:
    """Its methods take a job's `memberships`, which `BudgetTree.memberships` finds."""

    common_secrets: tuple[str, ...] = ()  # Every job may ask for these.
    of_budgets: Mapping[str, Owned] = field(default_factory=dict)

    def owners_around(self, path: str) -> list[str]:
        """The budgets with belongings that are at this path or above it."""
        return [owner for owner in self.of_budgets if within(path, owner)]

    def volumes(self, memberships: Iterable[str]) -> list[Volume]:
        """Of two volumes with one path, the job gets that of the nearer budget."""
        by_path: dict[str, Volume] = {}
        for budget in memberships:
            for volume in self.of_budgets.get(budget, Owned()).volumes:
                by_path.setdefault(volume.path, volume)
        return list(by_path.values())

    def secrets(self, memberships: Iterable[str]) -> list[str]:
        own = [secret for budget in memberships for secret in self.of_budgets.get(budget, Owned()).secrets]
        return [*own, *self.common_secrets]

    def check_secrets(self, asked: Iterable[str], memberships: Iterable[str], known: Collection[str]) -> None:
        """The refusal tells only of the budgets in `known`. Another's secret looks like one that does not exist."""
        allowed = self.secrets(memberships)
        for secret in asked:
            if secret in allowed:
                continue
            if owners := [path for path, owned in self.of_budgets.items() if path in known and secret in owned.secrets]:
                raise BadInput(
                    f"the secret {secret!r} belongs to {some(owners)}: charge the job there with --budget. "
                    "Its owner must be among that budget's own members or managers, or those of the part that pays"
                )
            raise BadInput(
                f"{secret[:80]!r} is not among the secrets that this job may use. An administrator can give one to a "
                f"budget's members, under kubernetes.budgets. "
                + (did_you_mean(secret, allowed) if allowed else "This job may use none.")
            )

    def known_to(self, tree: BudgetTree, user: str) -> list[str]:
        """The budgets whose belongings a user may be told of: those that name the user, or have a part that does."""
        named = [budget.path for budget in tree if user in budget.people]
        return [owner for owner in self.of_budgets if any(within(p, owner) or within(owner, p) for p in named)]

    def unusable(self, tree: BudgetTree) -> list[str]:
        """A warning for each budget whose belongings no job can get."""
        return [
            f"kubernetes.budgets gives secrets or volumes to {owner!r}, "
            + ("which has no members, so no job gets them: add some" if owner in tree else "which is no budget")
            for owner in self.of_budgets
            if not any(budget.people for budget in tree if within(budget.path, owner))
        ]
