"""Whose work a job may preempt. It must be ahead by a margin, or two teams would preempt each other every minute."""

from collections.abc import Iterable, Mapping
from operator import itemgetter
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
_SCORE = itemgetter(0)


class FairShare:
    """The answers hold for one moment, so make another after anything has changed."""

    def __init__(self, ledger: Ledger, now: int) -> None:
        self._ledger, self._now = ledger, now
        self._behind: dict[tuple[Account, int, bool], Behind] = {}
        self._scores: dict[tuple[Account, int], float] = {}
        self._holders: dict[tuple[Account, int, bool], list[tuple[float, Account]]] = {}

    def behind(self, job: Job) -> Behind:
        return self._behind_account(self._ledger.payer(job.request, job.funded), job.request.centigpus, False)

    def preemptible_behind(self, account: Account, centigpus: int) -> Behind:
        """Only those branches that have preemptible attempts. In a busy pool they are few, so this is quicker."""
        return self._behind_account(account, centigpus, True)

    def _behind_account(self, account: Account, centigpus: int, preemptible: bool) -> Behind:
        """The branches that would still be behind the account if they gave up `centigpus` and it paid the margin."""
        if (parent := account.parent) is None:
            return NOBODY
        found = self._behind.get(key := (account, centigpus, preemptible))
        if found is None:
            found = self._behind_account(parent, centigpus, preemptible)
            has_rivals = not preemptible or len(parent.preemptible) > len(account.preemptible)
            if has_rivals and (holders := self._worst_first(parent, centigpus, preemptible)):
                mine = account.score(self._now, gaining=centigpus)
                if mine < holders[0][0]:
                    branches, held, loose = found.branches.copy(), found.centigpus, found.preemptible_centigpus
                    for theirs, branch in holders:
                        if theirs <= mine:
                            break
                        if branch is not account:
                            branches[branch] = mine
                            held, loose = held + branch.centigpus, loose + branch.preemptible_centigpus
                    found = Behind(branches, held, loose)
            self._behind[key] = found
        return found

    def candidates(
        self, behind: Behind, centigpus: int, among: Mapping[Account, Iterable[Attempt]] | None
    ) -> list[Attempt]:
        """The preemptible attempts of the branches that are behind, limited to `among` if that is given.

        An attempt that is larger than the job counts only if its branch would still be behind after losing it.
        """
        return [
            attempt
            for branch, mine in behind.branches.items()
            for attempt in (branch.preemptible if among is None else among[branch])
            if attempt.centigpus <= centigpus or mine < self._after_losing(branch, attempt.centigpus)
        ]

    def _after_losing(self, branch: Account, centigpus: int) -> float:
        if (score := self._scores.get((branch, centigpus))) is None:
            score = self._scores[branch, centigpus] = branch.score(self._now, losing=centigpus)
        return score

    def _worst_first(self, parent: Account, centigpus: int, preemptible: bool) -> list[tuple[float, Account]]:
        holders = self._holders.get(key := (parent, centigpus, preemptible))
        if holders is None:
            holders = self._holders[key] = [
                (child.score(self._now, centigpus), child)
                for child in parent.children.values()
                if child.preemptible or (child.centigpus and not preemptible)
            ]
            holders.sort(key=_SCORE, reverse=True)
        return holders
