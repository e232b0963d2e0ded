"""Reads Slurm's accounts, and makes the tree of budgets from them."""

import re
from collections.abc import Mapping, Sequence

from fairgpu.core.budgets import MAX_LIMIT, BudgetTree
from fairgpu.executors.slurm import commands
from fairgpu.executors.slurm.history import has_database
from fairgpu.executors.slurm.reading import read_config
from fairgpu.slurm.account_tree import Account, Budgets
from fairgpu.slurm.accounts import ROOT
from fairgpu.text import printable

Row = Mapping[str, str]

_ASSOCIATION = "account,user,partition,parentname,share,grpjobs,grptres,maxjobs,maxtres,maxwall"


class Database:
    """Slurm's accounting database, if it has one."""

    def __init__(self) -> None:
        config = read_config()
        self.exists = has_database(config)
        self.enforces_limits = self.exists and "limits" in config.get("AccountingStorageEnforce", "")
        self._cluster = config.get("ClusterName", "")

    def table(self, fields: str, *what: str) -> list[Row]:
        """Only the last field may be free text."""
        names = fields.split(",")
        lines = commands.run("sacctmgr", "-nP", "show", *what, f"format={fields}").splitlines()
        rows = (line.split("|", len(names) - 1) for line in lines)
        return [dict(zip(names, row, strict=True)) for row in rows if len(row) == len(names)]

    def associations(self) -> list[Row]:
        return self.table(_ASSOCIATION, "associations", f"cluster={self._cluster}")


def read() -> BudgetTree | None:
    """Return None if Slurm keeps no accounts."""
    database = Database()
    if not database.exists:
        return None
    details = database.table("account,coordinators,description", "accounts", "withcoord")
    return tree(database.associations(), details, database.enforces_limits)


def read_defaults() -> dict[str, str]:
    """Return each user's default account."""
    database = Database()
    rows = database.table("user,defaultaccount", "users") if database.exists else []
    return {row["user"]: row["defaultaccount"] for row in rows}


def tree(associations: Sequence[Row], details: Sequence[Row], enforces_limits: bool) -> BudgetTree | None:
    accounts: dict[str, Account] = {}
    for row in associations:
        account = accounts.setdefault(row["account"].lower(), Account(row["account"].lower(), row["account"]))
        share = None if row["share"] == "parent" else int(row["share"] or 1)
        if row["user"]:
            account.users[row["user"]] = 1 if share is None else share
            continue
        account.share, account.parent = share, "" if row["parentname"] == ROOT else row["parentname"].lower()
        if enforces_limits and (gpus := re.search(r"(?:^|,)gres/gpu=([0-9]+)(?:,|$)", row["grptres"])):
            account.max_gpus = int(min(int(gpus[1]), MAX_LIMIT))
    for row in details:
        if found := accounts.get(row["account"].lower()):
            found.managers = tuple(filter(None, row["coordinators"].split(",")))
            found.purpose = "" if row["description"].lower() == found.key else printable(row["description"])[:200]
    if accounts.keys() <= {ROOT}:  # Accounts are not in use, so everyone shares one budget.
        return None
    # Slurm lets users hide the rest of the tree from each other, so an account's parent may be missing.
    for account in accounts.values():
        account.parent = account.parent if account.parent in accounts else ""
    # The superuser's own jobs run as spare work, and take nothing from any team's claim.
    if root := accounts.get(ROOT):
        root.share, root.max_gpus = sum(share for user, share in root.users.items() if user != ROOT), None
    return Budgets(list(accounts.values()), {}, None, []).tree
