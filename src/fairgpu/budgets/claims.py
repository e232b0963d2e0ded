"""What part of all the GPUs a share is worth. A share is only a weight, but people think in percent of the whole."""

from typing import NamedTuple

from fairgpu.budgets.plan import deciding
from fairgpu.budgets.state import BudgetsView
from fairgpu.core.budgets import parent_of


class Stake(NamedTuple):
    """What a budget competes for in one pool."""

    pool: str  # It is "" while there are no GPUs.
    size: float  # The pool has this fraction of all GPUs.
    part: float  # The budget's parent has this fraction of the pool.
    others: float  # Its siblings' shares add up to this.
    own: float | None  # It has a standing share for that pool alone.


class Claims:
    """The shares that are in force at one moment. Once it is made, any thread may use it."""

    def __init__(self, budgets: BudgetsView) -> None:
        self._tree, self._standing = budgets.scheduler.tree, budgets.standing
        pools = budgets.scheduler.pools
        sizes = {name: sum(node.installed.centigpus for node in pool.nodes.values()) for name, pool in pools.items()}
        self._weights = {name: size / sum(sizes.values()) for name, size in sizes.items() if size} or {"": 1.0}
        self.in_force = deciding(grant for grant in budgets.grants.values() if grant.state == "active")

    def stakes(self, parent: str, path: str = "") -> list[Stake]:
        """Without a path, they are those of a new budget. A pool without GPUs is left out, unless it has a share."""
        own = self._standing[path].pool_shares if path else {}
        return [
            Stake(
                pool,
                self._weights.get(pool, 0.0),
                self._tree.claim(parent, pool) if parent else 1,
                sum(sibling.share_in(pool) for sibling in self._tree.children(parent) if sibling.path != path),
                own.get(pool),
            )
            for pool in sorted({*self._weights, *own})
        ]

    def worth(self, path: str, share: float, *, is_grant: bool) -> float:
        """The budget's fraction of all GPUs, if it had that share and all others stayed as they are."""
        claim = 0.0
        for _, size, part, others, own in self.stakes(parent_of(path), path) if path in self._tree else ():
            weight = share if is_grant or own is None else own
            claim += weight and size * part * weight / (weight + others)
        return claim
