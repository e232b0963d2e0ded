"""A budget's `min_gpus` keeps the work within it running, so that a service can stay up."""

from fairgpu.core.accounts import Account
from fairgpu.core.ledger import Ledger
from fairgpu.core.model import Attempt, Job
from fairgpu.units import WHOLE


class Minimums:
    """Answers for one moment. Make another after anything has changed."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.covering: dict[Attempt, list[Account]] = {}  # These are the budgets whose minimums each attempt is within.
        for account in reversed(ledger.with_minimum):
            left = account.min_gpus * WHOLE
            # What a child's minimum covers comes first. Then the oldest does, so that no newcomer pushes a service out.
            for attempt in sorted(account.staying, key=lambda a: (a not in self.covering, a.start, a.job.id)):
                if _fits(attempt.centigpus, left):
                    left -= attempt.centigpus
                    self.covering.setdefault(attempt, []).append(account)

    def shield(self, attempt: Attempt, job: Job) -> bool:
        """Whether the job must leave the attempt alone. As in the ranking, what counts is where their branches part."""
        if attempt not in self.covering:
            return False
        ours, theirs = self._ledger.budget(job.request.budget), self._ledger.budget(attempt.budget)
        if ours is theirs and job.request.user == attempt.job.request.user:
            return False
        branch = next((account for account in reversed(theirs.lineage) if account not in ours.lineage), theirs)
        return branch in self.covering[attempt]

    def would_cover(self, job: Job) -> bool:
        """Whether the job would be within a minimum if it started now."""
        held = job.request.centigpus if job.reservation else 0
        return bool(job.funded and self._ledger.with_minimum) and any(
            _fits(job.request.centigpus, account.min_gpus * WHOLE - account.centigpus + held)
            for account in self._ledger.budget(job.request.budget).lineage
        )


def _fits(centigpus: int, left: int) -> bool:
    """Half of a job must fit, or a minimum of one GPU would cover a job of any size."""
    return 0 < centigpus <= 2 * left
