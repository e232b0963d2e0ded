"""Whose work a job may displace: the margin that stops two teams from taking turns every minute."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fairgpu.core.accounts import Account
from fairgpu.core.ledger import Ledger
from fairgpu.core.model import Attempt, Job


class Outranked(NamedTuple):
    """The branches that a job is ahead of by the margin, each with the job's own standing where they part."""

    branches: dict[Account, float]
    centigpus: int
    yielding_centigpus: int


NOBODY = Outranked({}, 0, 0)


class Rivals:
    """Answers for one moment. Make another after anything has changed."""

    def __init__(self, ledger: Ledger, now: int) -> None:
        self._ledger, self._now = ledger, now
        self._outranked: dict[tuple[Account, int], Outranked] = {}
        self._standings: dict[tuple[Account, int], float] = {}
        self._holders: dict[tuple[Account, int], list[tuple[float, Account]]] = {}

    def behind(self, job: Job) -> Outranked:
        return self._outranked_by(self._ledger.payer(job.request, job.funded), job.request.centigpus)

    def _outranked_by(self, account: Account, centigpus: int) -> Outranked:
        """The branches that would still rank behind `account` if they gave up `centigpus`, and it paid the margin."""
        if account.parent is None:
            return NOBODY
        found = self._outranked.get((account, centigpus))
        if found is None:
            found = self._outranked_by(account.parent, centigpus)
            holders = self._worst_first(account.parent, centigpus)
            if holders and (len(holders) > 1 or holders[0][1] is not account):
                mine = account.standing(self._now, gaining=centigpus)
                if mine < holders[0][0]:
                    behind = {rival: mine for theirs, rival in holders if mine < theirs and rival is not account}
                    found = Outranked(
                        found.branches | behind,
                        found.centigpus + sum(rival.centigpus for rival in behind),
                        found.yielding_centigpus + sum(rival.yielding_centigpus for rival in behind),
                    )
            self._outranked[account, centigpus] = found
        return found

    def prey(
        self, outranked: Outranked, centigpus: int, among: Mapping[Account, Iterable[Attempt]] | None
    ) -> list[Attempt]:
        """Their unprotected attempts, or those of them in `among`.

        One larger than the job must stay behind even after losing all it holds.
        """
        if among is not None and among.keys().isdisjoint(outranked.branches.keys()):
            return []
        return [
            attempt
            for rival, mine in outranked.branches.items()
            for attempt in (rival.yielding if among is None else among.get(rival, ()))
            if attempt.centigpus <= centigpus or mine < self._after_losing(rival, attempt.centigpus)
        ]

    def _after_losing(self, rival: Account, centigpus: int) -> float:
        if (standing := self._standings.get((rival, centigpus))) is None:
            standing = self._standings[rival, centigpus] = rival.standing(self._now, losing=centigpus)
        return standing

    def _worst_first(self, parent: Account, centigpus: int) -> list[tuple[float, Account]]:
        holders = self._holders.get((parent, centigpus))
        if holders is None:
            holders = [
                (c.standing(self._now, losing=centigpus), c)
                for c in parent.children.values()
                if c.centigpus or c.yielding
            ]
            holders.sort(key=lambda holder: -holder[0])
            self._holders[parent, centigpus] = holders
        return holders
