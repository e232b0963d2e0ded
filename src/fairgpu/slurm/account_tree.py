"""Turns accounts into a tree of budgets in which every job has a leaf."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from fairgpu.core.budgets import MAX_BUDGETS, MAX_DEPTH, Budget, BudgetTree
from fairgpu.errors import BadInput
from fairgpu.text import OWN_JOBS, some, valid_name
from fairgpu.units import count

MAX_MEMBERS = 10_000  # in all; more would not fit in a scenario file


@dataclass(slots=True)
class Account:
    """A Slurm account or a Hadoop queue."""

    key: str  # what jobs call it, in lower case
    name: str
    parent: str = ""  # the parent's key, or "" at the top
    share: float | None = 1  # None if its users and children compete directly in its parent
    users: dict[str, float] = field(default_factory=dict)  # with their shares
    purpose: str = ""
    min_gpus: int = 0
    max_gpus: int | None = None
    max_part: float | None = None  # a limit, as a fraction of the cluster's GPUs
    preempt_after: int = 0
    managers: tuple[str, ...] = ()


class Budgets:
    """The tree. `largest` maps each account name that jobs use to the GPUs of its largest job."""

    def __init__(self, accounts: list[Account], largest: dict[str, int], gpus: int | None, assumed: list[str]) -> None:
        self._accounts = {account.key: account for account in accounts}
        self._gpus, self._assumed = gpus, assumed
        self._keys = self._find_accounts(list(largest))  # by the name that jobs use
        self._flatten_fairshare_parent()
        self._give_own_jobs_a_leaf()
        self._largest: Counter[str] = Counter()  # by key, for the accounts with jobs in or below them
        for name, key in self._keys.items():
            for account in self._lineage(key):
                self._largest[account.key] = max(self._largest[account.key], largest[name])
        self._drop_idle_if_too_many()
        self._paths = self._choose_paths()
        self.tree = BudgetTree(self._budgets())

    def path(self, name: str) -> str:
        return self._paths[self._keys[name]]

    def _lineage(self, key: str) -> list[Account]:
        """The account and its ancestors, nearest first."""
        lineage = [self._accounts[key]]
        while parent := lineage[-1].parent:
            if parent not in self._accounts:
                raise BadInput(f"account {lineage[-1].name!r} is under {parent[:80]!r}, which is missing: export all")
            if len(lineage) == MAX_DEPTH:
                raise BadInput(f"account {key[:80]!r} is under itself, or deeper than the limit of {MAX_DEPTH} levels")
            lineage.append(self._accounts[parent])
        return lineage

    def _find_accounts(self, names: list[str]) -> dict[str, str]:
        listed = list(self._accounts.values())
        namesakes = defaultdict(list)
        for account in listed:
            namesakes[account.name.lower()].append(account.key)
        smallest = min((a.share for a in listed if a.share and not a.parent), default=1)
        keys, added = {}, []
        for name in sorted(names):
            key = name.lower()
            known = [k for k in (key, key.replace("/", ".").removeprefix("root.")) if k in self._accounts]
            if known or len(known := namesakes[key]) == 1:
                keys[name] = known[0]
                continue
            added.append(name)
            key = ""
            for part in [part.strip() for part in name.split("/") if part.strip()] or [name]:
                parent, key = key, f"{key}/{part.lower()}" if key else part.lower()
                self._accounts.setdefault(key, Account(key, part, parent, 1 if parent else smallest))
            keys[name] = key
        if not listed:
            self._assumed.append("Shares: all equal. Add the output of `sshare -a -P`, or edit them in scenario.yaml.")
        elif added:
            self._assumed.append(f"Not in the tree, so added at its top with share {smallest:g}: {some(added)}.")
        return keys

    def _flatten_fairshare_parent(self) -> None:
        """Under an account with `fairshare=parent`, Slurm ranks as if the account were not there."""
        lifted = {key: account for key, account in self._accounts.items() if account.share is None}
        if not lifted:
            return
        homes = {key: next((a.key for a in self._lineage(key) if a.key not in lifted), "") for key in lifted}
        charged = set(self._keys.values())
        for account in self._accounts.values():
            account.parent = homes.get(account.parent, account.parent)
        for key, account in lifted.items():
            if account.users or key in charged:
                account.share = sum(account.users.values()) or 1
            else:
                del self._accounts[key]
        names = some([account.name for account in lifted.values()])
        self._assumed.append(
            f"With fairshare=parent, an account's sub-accounts move up a level, and its share is its users': {names}."
        )

    def _give_own_jobs_a_leaf(self) -> None:
        parents, charged = {account.parent for account in self._accounts.values()}, set(self._keys.values())
        mixed = {k: a for k, a in self._accounts.items() if k in parents and (a.users or k in charged)}
        for key, account in mixed.items():
            share = sum(account.users.values()) if account.users else 1
            # No account's key can end in a newline.
            leaf = Account(f"{key}\n", OWN_JOBS, key, share, account.users, preempt_after=account.preempt_after)
            self._accounts[leaf.key], account.users = leaf, {}
        self._keys = {name: f"{key}\n" if key in mixed else key for name, key in self._keys.items()}
        if mixed:
            self._assumed.append(
                f"Only a leaf can pay for jobs, so an account with both users and sub-accounts gets a child called "
                f"{OWN_JOBS!r}, with the sum of its users' shares: {some([a.name for a in mixed.values()])}."
            )

    def _drop_idle_if_too_many(self) -> None:
        if len(self._accounts) > MAX_BUDGETS and self._largest:
            idle = len(self._accounts) - len(self._largest)
            self._accounts = {key: account for key, account in self._accounts.items() if key in self._largest}
            self._assumed.append(f"Left out, to stay within {MAX_BUDGETS:,} budgets: {count(idle, 'idle account')}.")
        if len(self._accounts) > MAX_BUDGETS:
            remedy = "import a part, or group the jobs with --column budget=HEADER"
            raise BadInput(f"{len(self._accounts):,} budgets are more than the limit of {MAX_BUDGETS:,}: {remedy}")

    def _choose_paths(self) -> dict[str, str]:
        paths, taken, renamed = {"": ""}, set(), []
        # Parents come first, and then the names that can stay as they are.
        order = {key: (len(self._lineage(key)), valid_name(a.name) != a.name) for key, a in self._accounts.items()}
        for account in sorted(self._accounts.values(), key=lambda account: order[account.key]):
            name, number = valid_name(account.name), 1
            while (account.parent, name.lower()) in taken:
                number += 1
                name = f"{valid_name(account.name)[:57]}-{number}"
            taken.add((account.parent, name.lower()))
            paths[account.key] = f"{paths[account.parent]}/{name}".lstrip("/")
            if name != account.name:
                renamed.append(f"{account.name[:60]!r} to {name!r}")
        if renamed:
            self._assumed.append(f"Renamed, to be valid and distinct names of budgets: {some(renamed)}.")
        return paths

    def _budgets(self) -> list[Budget]:
        accounts, budgets, exceeded = self._accounts.values(), [], []
        parents = {account.parent for account in accounts}
        list_members = sum(len(account.users) for account in accounts) <= MAX_MEMBERS
        for account in accounts:
            most = account.max_gpus
            if account.max_part is not None and self._gpus:
                most = int(account.max_part * self._gpus)
            if most is not None and most < self._largest[account.key]:
                most = None
                exceeded.append(account.name)
            members = [user for user in account.users if list_members and re.fullmatch(r"[\w.@$\\-]{1,64}", user)]
            budgets.append(
                Budget(
                    self._paths[account.key],
                    account.share or 0,
                    purpose=account.purpose,
                    max_gpus=most,
                    members=tuple(members),
                    managers=account.managers,
                    min_gpus=account.min_gpus if most is None else min(account.min_gpus, most),
                    preempt_after=0 if account.key in parents else account.preempt_after,  # Children would inherit it.
                )
            )
        if exceeded:
            self._assumed.append(f"A limit on GPUs is left out where one job was larger than it: {some(exceeded)}.")
        if not self._gpus and any(account.max_part is not None for account in accounts):
            self._assumed.append("Limits in percent are left out, because the size of the cluster is unknown.")
        if not list_members:
            self._assumed.append(f"Members are not listed, because there are more than {MAX_MEMBERS:,}.")
        return budgets
