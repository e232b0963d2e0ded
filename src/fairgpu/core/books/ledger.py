"""One pool's accounts: what each budget and user holds now, and has used and wanted in the window.

Funded work is charged to a tree of budgets whose leaves have one child per user. Spare work is counted
in a second tree, of users alone, so that taking turns is the same mechanism as sharing.
"""

from collections import Counter

from fairgpu.core.books.accounts import Account
from fairgpu.core.budgets import BudgetTree
from fairgpu.core.model import Attempt, Charge, Job, Surcharge
from fairgpu.core.policy import Policy
from fairgpu.spec import Request
from fairgpu.units import HOUR, WHOLE

Holder = Request | Attempt  # Both name a budget, a user and a number of centigpus.


class Ledger:
    def __init__(self, pool: str, policy: Policy, tree: BudgetTree) -> None:
        self.funded = Account(policy)
        self.spare = Account(policy)
        self.debugging: Counter[str] = Counter()  # This counts each user's centigpus in the debug lane.
        self.all_debugging = 0
        self._pool, self._policy = pool, policy
        self._budgets: dict[str, Account] = {}
        self._users: dict[tuple[str | None, str], Account] = {}  # The key is the budget, if funded, and the user.
        self._cannot_pay: set[str] = set()
        self.funding_changed = True  # The scheduler has yet to check which queued jobs can pay now.
        self.set_budgets(tree)

    def set_budgets(self, tree: BudgetTree) -> None:
        for account in self._budgets.values():
            account.budget = None
        claims = tree.claims(self._pool)
        for budget in tree:
            account, lineage = self.budget(budget.path), tree.lineage(budget.path)
            account.budget, account.share, account.min_gpus = budget, budget.share_in(self._pool), budget.min_gpus
            account.claim = claims[budget.path]
            account.max_gpus = [(self.budget(b.path), b.max_gpus * WHOLE) for b in lineage if b.max_gpus is not None]
            account.preempt_after = max(b.preempt_after for b in lineage)
        self.with_minimum = [self.budget(budget.path) for budget in tree if budget.min_gpus]  # Parents come first.
        # What jobs of these budgets may do depends on a max_gpus or a preempt_after.
        self.restricted = {path for path, account in self._budgets.items() if account.max_gpus or account.preempt_after}
        self._caps = {
            self.budget(b.path): round(b.max_gpu_hours * HOUR) * WHOLE for b in tree if b.max_gpu_hours is not None
        }
        for account in self._budgets.values():
            account.spent &= account in self._caps
        self._find_who_can_pay()

    def budget(self, path: str) -> Account:
        if path not in self._budgets:
            parent, _, name = path.rpartition("/")
            self._budgets[path] = (self.budget(parent) if parent else self.funded).child(name)
        return self._budgets[path]

    def payer(self, holder: Holder, funded: bool) -> Account:
        """The user's account, for reading. A user who has none gets a blank one that the ledger does not keep."""
        known = self._users.get((holder.budget if funded else None, holder.user))
        return known or Account(self._policy, self.budget(holder.budget) if funded else self.spare)

    def open_account(self, holder: Holder | Surcharge, funded: bool) -> Account:
        """The user's account, for writing."""
        if (account := self._users.get(key := (holder.budget if funded else None, holder.user))) is None:
            account = self._users[key] = (self.budget(holder.budget) if funded else self.spare).child("@" + holder.user)
        return account

    # Who can pay

    def can_fund(self, request: Request) -> bool:
        return request.min_runtime > 0 and request.budget not in self._cannot_pay

    def is_under_served(self, budget: Account, now: int) -> bool:
        return budget.used.total(now) < budget.claim * self.funded.used.total(now)

    def review_caps(self, now: int) -> bool:
        """Returns whether a budget has crossed its max_gpu_hours, in either direction."""
        if not self._caps:
            return False
        crossed = [account for account, cap in self._caps.items() if account.spent != (account.used.total(now) >= cap)]
        for account in crossed:
            account.spent = not account.spent
        if crossed:
            self._find_who_can_pay()
        return bool(crossed)

    def time_to_a_cap(self, now: int) -> int | None:
        """The least time until a budget reaches its max_gpu_hours, if every budget keeps what it holds."""
        if not self._caps:
            return None
        spending = ((a.used, cap) for a, cap in self._caps.items() if a.used.level and not a.spent)
        return min(((cap - used.total(now)) // used.level for used, cap in spending), default=None)

    def _find_who_can_pay(self) -> None:
        budgets = self._budgets.items()
        cannot_pay = {path for path, account in budgets if any(a.spent or not a.share for a in account.lineage)}
        self.funding_changed |= cannot_pay != self._cannot_pay
        self._cannot_pay = cannot_pay

    # Usage and demand over time

    def charge(self, attempt: Attempt, funded: bool, at: int, centigpus: int) -> None:
        self.open_account(attempt, funded).used.change(at, centigpus)

    def surcharge(self, charge: Surcharge) -> None:
        budget, payer = self.budget(charge.budget), self.open_account(charge, charge.funded)
        meters = [payer.unsaved if charge.kind is Charge.UNSAVED else payer.blocked]
        for meter in [*meters, budget.debugged] if charge.kind is Charge.LANE else meters:
            meter.add_span(charge.start, charge.end, charge.centigpus)

    def want(self, budget: str, at: int, centigpus: int) -> None:
        self.budget(budget).wanted.change(at, centigpus)

    def enter(self, attempt: Attempt) -> None:
        """Charge an attempt's past: its start, and its demotion and end if it has them."""
        centigpus = attempt.centigpus
        self.charge(attempt, attempt.min_runtime > 0, attempt.start, centigpus)
        if attempt.demoted is not None:
            self.demote(attempt, attempt.demoted)
        if attempt.end is not None:
            self.charge(attempt, attempt.funded, attempt.end, -centigpus)
            self.charge_cpus(attempt)
        if attempt.debug and (over := attempt.demoted or attempt.end) is not None:
            left_lane = min(over if attempt.notice is None else attempt.notice, attempt.protected_until)
            self.budget(attempt.budget).debugged.add_span(attempt.start, left_lane, centigpus)
        self.charge_grace(attempt)

    def charge_cpus(self, attempt: Attempt) -> None:
        if not attempt.centigpus and (end := attempt.end) is not None:
            self.open_account(attempt, attempt.funded).cpu_time.add_span(attempt.start, end, _millicpus(attempt))

    def charge_grace(self, attempt: Attempt) -> None:
        """A job can keep working through its grace period, so that time counts as time in the debug lane too."""
        if attempt.debug and attempt.notice is not None and attempt.end is not None and attempt.end > attempt.notice:
            self.budget(attempt.budget).debugged.add_span(attempt.notice, attempt.end, attempt.centigpus)

    def demote(self, attempt: Attempt, at: int) -> None:
        self.charge(attempt, True, at, -attempt.centigpus)
        self.charge(attempt, False, at, attempt.centigpus)

    # What is held now. A sign of 1 adds to the sums, and -1 takes away.

    def count_staying(self, attempt: Attempt, protected_until: int | None, sign: int) -> None:
        centigpus = sign * attempt.centigpus
        millicpus = 0 if centigpus else sign * _millicpus(attempt)
        for account in self.open_account(attempt, attempt.funded).lineage:
            account.centigpus += centigpus
            account.millicpus += millicpus
            if sign > 0:
                account.staying[attempt] = None
            else:
                del account.staying[attempt]
            if attempt.exempt:
                continue  # It cannot be stopped, but was promised nothing.
            if protected_until is not None:
                account.protected_centigpus += centigpus
                account.protected_until += centigpus * protected_until
            else:
                account.preemptible_centigpus += centigpus
                if sign > 0:
                    account.preemptible[attempt] = None
                else:
                    del account.preemptible[attempt]

    def count_save_delay(self, holder: Holder, save_delay: int, sign: int) -> None:
        centigpus, policy = sign * holder.centigpus, self._policy
        for account in self.open_account(holder, True).lineage:
            account.save_delay += centigpus * min(save_delay, policy.lookahead)
            account.unsaving_centigpus += centigpus if save_delay > policy.max_min_runtime else 0

    def count_reserved(self, job: Job, sign: int) -> None:
        centigpus = sign * job.request.centigpus
        for account in self.open_account(job.request, job.funded).lineage:
            account.centigpus += centigpus
            account.reserved_time += centigpus * job.min_runtime

    def count_against_limits(self, holder: Holder, sign: int) -> None:
        for account in self.budget(holder.budget).lineage:
            account.all_centigpus += sign * holder.centigpus

    def count_debugging(self, holder: Holder, sign: int) -> None:
        self.debugging[holder.user] += sign * holder.centigpus
        self.all_debugging += sign * holder.centigpus


def _millicpus(attempt: Attempt) -> int:
    """A job that asks only for memory counts as one CPU on each node."""
    return (len(attempt.slots) or attempt.job.request.nodes) * (attempt.each.millicpus or 1000)
