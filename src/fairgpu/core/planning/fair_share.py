"""Whose work a job may preempt. It must be ahead by a margin, or two teams would preempt each other every minute."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fairgpu.core.books.accounts import Account
from fairgpu.core.books.ledger import Ledger
from fairgpu.core.model import Attempt, Job


class Behind(NamedTuple):
    """The branches of the tree that are behind a job by the margin, each with the job's score where they part."""

    branches: dict[Account, float]
    centigpus: int
    preemptible_centigpus: int


NOBODY = Behind({}, 0, 0)


class FairShare:
    """The answers hold for one moment, so make another after anything has changed."""

    def __init__(self, ledger: Ledger, now: int) -> None:
        self._ledger, self._now = ledger, now
        self._behind: dict[tuple[Account, int], Behind] = {}
        self._scores: dict[tuple[Account, int], float] = {}
        self._holders: dict[tuple[Account, int], list[tuple[float, Account]]] = {}

    def behind(self, job: Job) -> Behind:
        return self._behind_account(self._ledger.payer(job.request, job.funded), job.request.centigpus)

    def _behind_account(self, account: Account, centigpus: int) -> Behind:
        """The branches that would still be behind the account if they gave up `centigpus` and it paid the margin."""
        if account.parent is None:
            return NOBODY
        found = self._behind.get((account, centigpus))
        if found is None:
            found = self._behind_account(account.parent, centigpus)
            holders = self._worst_first(account.parent, centigpus)
            if holders and (len(holders) > 1 or holders[0][1] is not account):
                mine = account.score(self._now, gaining=centigpus)
                if mine < holders[0][0]:
                    here = {branch: mine for theirs, branch in holders if mine < theirs and branch is not account}
                    found = Behind(
                        found.branches | here,
                        found.centigpus + sum(branch.centigpus for branch in here),
                        found.preemptible_centigpus + sum(branch.preemptible_centigpus for branch in here),
                    )
            self._behind[account, centigpus] = found
        return found

    def candidates(
        self, behind: Behind, centigpus: int, among: Mapping[Account, Iterable[Attempt]] | None
    ) -> list[Attempt]:
        """The preemptible attempts of the branches that are behind, limited to `among` if that is given.

        An attempt that is larger than the job counts only if its branch would still be behind after losing it.
        """
        if among is not None and among.keys().isdisjoint(behind.branches.keys()):
            return []
        return [
            attempt
            for branch, mine in behind.branches.items()
            for attempt in (branch.preemptible if among is None else among.get(branch, ()))
            if attempt.centigpus <= centigpus or mine < self._after_losing(branch, attempt.centigpus)
        ]

    def _after_losing(self, branch: Account, centigpus: int) -> float:
        if (score := self._scores.get((branch, centigpus))) is None:
            score = self._scores[branch, centigpus] = branch.score(self._now, losing=centigpus)
        return score

    def _worst_first(self, parent: Account, centigpus: int) -> list[tuple[float, Account]]:
        holders = self._holders.get((parent, centigpus))
        if holders is None:
            holders = [
                (c.score(self._now, losing=centigpus), c)
                for c in parent.children.values()
                if c.centigpus or c.preemptible
            ]
            holders.sort(key=lambda holder: -holder[0])
            self._holders[parent, centigpus] = holders
        return holders
