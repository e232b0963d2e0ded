"""The sums of one period, and the figures that they come to."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from fairgpu import wire
from fairgpu.core.budgets import parent_of
from fairgpu.figures.tally import Delivery, Tally, delivered
from fairgpu.health.repair_rules import Repair
from fairgpu.state.clock import iso
from fairgpu.store.activity import Activity, Sums, added
from fairgpu.telemetry.activity import activity_view
from fairgpu.units import HOUR

# Under this name, which no budget can have, a parent's own jobs have a row, so that every level adds up.
UNDIVIDED = "(undivided)"


@dataclass(slots=True)
class Account:
    """The jobs charged to one budget, in GPU-hours."""

    owed: float = 0.0
    received: float = 0.0
    spare: float = 0.0
    lost_funded: float = 0.0
    lost_spare: float = 0.0
    activity: Sums = field(default_factory=dict)

    @property
    def delivery(self) -> Delivery:
        return Delivery(
            owed=self.owed, received=self.received, lost_funded=self.lost_funded, lost_spare=self.lost_spare
        )


@dataclass(slots=True)
class Period:
    since: int
    until: int
    tally: Tally = field(default_factory=Tally)
    accounts: defaultdict[str, Account] = field(default_factory=lambda: defaultdict(Account))
    # The values are GPU-milliseconds.
    claims: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    bypassing: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    by_cause: Counter[str] = field(default_factory=Counter)
    by_class: Counter[str] = field(default_factory=Counter)
    violations: int = 0
    first_violations: list[str] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)

    def figures(self, budgets: dict[str, bool]) -> wire.Figures:
        """`budgets` are those to show, in order, each with whether it has been removed."""
        tally, accounts = self.tally, self.accounts.values()
        return wire.Figures(
            since=iso(self.since),
            until=iso(self.until),
            **tally.headlines([account.delivery for account in accounts]),
            served=None,
            violations=self.violations,
            first_violations=self.first_violations,
            available_gpu_hours=tally.available / HOUR,
            held_gpu_hours=tally.held / HOUR,
            taken_gpu_hours_by_namespace={name: held / HOUR for name, held in self.bypassing.items()},
            preemptions_by_cause=dict(self.by_cause.most_common()),
            preemptions_by_class=dict(self.by_class.most_common()),
            repairs=self._repairs(),
            utilization=_utilization(list(accounts)),
            budgets=dict(self._budgets(budgets)),
        )

    def _budgets(self, shown: dict[str, bool]) -> Iterator[tuple[str, wire.BudgetFigures]]:
        branches: defaultdict[str, list[Account]] = defaultdict(list)
        for path, account in self.accounts.items():
            branches[f"{path}/{UNDIVIDED}"].append(account)
            while path:
                branches[path].append(account)
                path = parent_of(path)
        parents = {parent_of(path) for path in shown}
        for path, removed in shown.items():
            branch, claim = branches[path], self.claims[path]
            if path.endswith(UNDIVIDED):
                parts = (self.claims[part] for part in shown if parent_of(part) == parent_of(path))
                claim = max(self.claims[parent_of(path)] - sum(parts), 0.0)
            owed = sum(account.owed for account in branch)
            figures = wire.BudgetFigures(
                leaf=path not in parents,
                removed=removed,
                claim=claim / self.tally.installed if self.tally.installed else 0.0,
                owed=owed,
                received=sum(account.received for account in branch),
                spare=sum(account.spare for account in branch),
                delivered=delivered([account.delivery for account in branch]) if owed else None,
                utilization=_utilization(branch),
                lost_funded=sum(account.lost_funded for account in branch),
                lost_spare=sum(account.lost_spare for account in branch),
            )
            yield path, figures

    def _repairs(self) -> wire.RepairCounts:
        people = sum(repair.needed_person for repair in self.repairs)
        alone = sum(not repair.needed_person and repair.ended is not None for repair in self.repairs)
        return wire.RepairCounts(without_person=alone, with_person=people, under_way=len(self.repairs) - people - alone)


def _utilization(accounts: list[Account]) -> wire.Activity | None:
    return activity_view([Activity(0, added(account.activity for account in accounts))])
