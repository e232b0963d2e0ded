"""What each user was owed and got. Hour by hour, a leaf's claim is shared equally, and nobody is owed above demand."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from fairgpu import wire
from fairgpu.core.constraints import Names
from fairgpu.figures.series import Steps
from fairgpu.figures.tally import delivered
from fairgpu.reports.capacity import Capacity
from fairgpu.reports.period import Account
from fairgpu.reports.queries import Cuts, History, TreeInForce
from fairgpu.units import HOUR


def by_user(
    history: History, capacity: Capacity, trees: list[TreeInForce], hours: Steps
) -> dict[str, wire.UserFigures]:
    """Those who received the most come first."""
    history = replace(history, by_user=True)
    accounts: defaultdict[str, defaultdict[str, Account]] = defaultdict(lambda: defaultdict(Account))
    demand: defaultdict[tuple[str, str], dict[str, dict[Names, list[tuple[int, int, int]]]]] = defaultdict(dict)
    for pool, payer, names, hour, centigpus, moment in history.demand(Cuts(hours.origin, hours.length)):
        budget, _, user = payer.partition(" ")
        demand[pool, budget].setdefault(user, {}).setdefault(names, []).append((hour, centigpus, moment))
    for pool in list(capacity.installed):
        for budget, claims in capacity.claims(pool, trees, hours):
            users = demand.get((pool, budget), {})
            theirs = [accounts[user][budget] for user in users]
            series = (capacity.usable(pool, changes, hours) for changes in users.values())
            for claim, *wanted in zip(claims, *series, strict=True):
                for index, share in equal_shares(claim, wanted):
                    theirs[index].owed += share / HOUR
            time.sleep(0)  # This lets the controller's thread run.
    for use in history.use(Cuts(history.since, history.until - history.since)):
        budget, _, user = use.budget.partition(" ")
        account = accounts[user][budget]
        account.received += use.funded / HOUR
        account.spare += (use.held - use.funded) / HOUR
        account.lost_funded += use.lost_funded / HOUR
        account.lost_spare += (use.lost - use.lost_funded) / HOUR
    figures = {
        user: wire.UserFigures(**_share(own.values()), budgets={path: _share([own[path]]) for path in sorted(own)})
        for user, own in accounts.items()
    }
    return dict(sorted(figures.items(), key=lambda item: (-item[1]["received"], item[0])))


def equal_shares(claim: float, wanted: Sequence[float]) -> Iterator[tuple[int, float]]:
    """Yield the place and the share of each who wants any. What one leaves of an equal share goes to the others."""
    askers = sorted((amount, index) for index, amount in enumerate(wanted) if amount > 0)
    for served, (amount, index) in enumerate(askers):
        share = min(amount, claim / (len(askers) - served))
        claim -= share
        yield index, share


def _share(accounts: Collection[Account]) -> wire.UserShare:
    owed = sum(account.owed for account in accounts)
    return wire.UserShare(
        owed=owed,
        received=sum(account.received for account in accounts),
        spare=sum(account.spare for account in accounts),
        delivered=delivered([account.delivery for account in accounts]) if owed else None,
        lost_funded=sum(account.lost_funded for account in accounts),
        lost_spare=sum(account.lost_spare for account in accounts),
    )
