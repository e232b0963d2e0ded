"""Slurm's tree of accounts, from `sacctmgr dump`, `sacctmgr show assoc` or `sshare`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from fairgpu.budgets.settings import MAX_GPUS
from fairgpu.errors import BadInput
from fairgpu.importers.columns import find_columns
from fairgpu.importers.gpu_counts import parse_tres
from fairgpu.importers.printed_table import PrintedTable
from fairgpu.importers.records import Contents, Source, for_cell
from fairgpu.slurm.account_tree import Account
from fairgpu.slurm.accounts import ROOT
from fairgpu.tables.cells import number_readings
from fairgpu.tables.table import column_name
from fairgpu.text import some

USE_PARENT = 2147483647  # how a dump writes `fairshare=parent`
FLAT = "a flat list of Slurm accounts"
FIELDS = {
    "account": ["Account"],
    "user": ["User"],
    "fairshare": ["Share", "Shares", "RawShares"],
    "parent": ["ParentName", "Par Name", "Parent"],
    "cluster": ["Cluster"],
    "grptres": ["GrpTRES"],
    "grptresmins": ["GrpTRESMins"],
}
DUMP_LINE = re.compile(r"""^[ \t]*(cluster|parent|account|user) +- +('[^'\n]*'|"[^"\n]*"|[^:\n]*)(.*)""", re.I | re.M)
_OPTION = re.compile(r""":\s*(\w+)\s*=\s*('[^']*'|"[^"]*"|[^:]*)""")


class _Association(NamedTuple):
    line: int
    account: str
    parent: str
    user: str  # "" for the account itself
    options: dict[str, str]


def read_dump(source: Source, text: str) -> Contents:
    associations, parent, clusters = list[_Association](), ROOT, set()
    for line, content in enumerate(text.split("\n"), 1):
        if not (match := DUMP_LINE.match(content)):
            if associations and content.strip() and not content.lstrip().startswith("#"):
                raise source.error(line, "this is not a Cluster, Parent, Account or User line: remove it")
            continue
        kind, name = match[1].lower(), match[2].strip().strip("'\"")
        options = {key.lower(): value.strip().strip("'\"") for key, value in _OPTION.findall(match[3])}
        if kind == "cluster":
            clusters.add(name)
        elif kind == "parent":
            parent = name
        elif kind == "account":
            associations.append(_Association(line, name, parent, "", options))
        else:
            associations.append(_Association(line, parent, "", name, options))
    _require_one(source, clusters)
    return Contents(accounts=_accounts(source, associations))


def read_account_table(source: Source, table: PrintedTable) -> Contents:
    columns = find_columns(table, FIELDS, {})
    if "fairshare" not in columns:  # in sshare's table, which has RawShares, this heading means a factor
        columns["fairshare"] = list(map(column_name, table.headings)).index("fairshare")
    associations, indents = [], {}
    for line, cells in table.rows():
        try:
            cells = table.fit([cell.rstrip() for cell in cells])
        except BadInput as error:
            raise source.error(line, str(error)) from None
        row = {field: cells[i].strip() for field, i in columns.items()}
        associations.append(_Association(line, row["account"], row.get("parent", ""), row.get("user", ""), row))
        if not row.get("user"):
            indents[row["account"]] = len(cells[columns["account"]]) - len(row["account"])
    _require_one(source, {each.options.get("cluster", "") for each in associations})
    if "parent" not in columns:
        parents = _parents_by_indent(indents)
        if not parents:
            return Contents(accounts=_flat(source, _accounts(source, associations)))
        for each in associations:
            if ROOT in parents and each.account != ROOT and parents.get(each.account) == "":
                raise source.error(each.line, f"{each.account[:60]!r} is not under root: indent it, or remove the row")
        associations = [each._replace(parent=parents.get(each.account, "")) for each in associations]
    return Contents(accounts=_accounts(source, associations))


def _require_one(source: Source, clusters: set[str]) -> None:
    if len(clusters) > 1:
        raise BadInput(f"{source.path} holds several clusters ({some(sorted(clusters))}): run sacctmgr dump for one")


def _parents_by_indent(indents: dict[str, int]) -> dict[str, str]:
    """Each account's parent, or nothing if the names are not indented or are only aligned to the right."""
    depths = list(indents.values())
    if not any(depth > depths[0] for depth in depths) or len({len(n) + d for n, d in indents.items()}) == 1:
        return {}
    parents, above = {}, list[str]()
    for name, depth in indents.items():
        while above and indents[above[-1]] >= depth:
            above.pop()
        parents[name] = above[-1] if above else ""
        above.append(name)
    return parents


def _flat(source: Source, accounts: list[Account]) -> list[Account]:
    source.format = FLAT
    groups = [account.name for account in accounts if not account.users]
    if len(groups) == len(accounts):  # the file lists no users at all
        groups = []
    without = f", without those that have no users ({some(groups)})" if groups else ""
    source.assume(
        f"It does not show which account is under which, so all are placed side by side{without}. If accounts are "
        "nested, these shares are wrong: import the output of `sshare -a -P` or `sacctmgr dump` instead."
    )
    return [account for account in accounts if account.users or not groups]


def _accounts(source: Source, associations: Iterable[_Association]) -> list[Account]:
    accounts: dict[str, Account] = {}
    for each in associations:
        if not (key := each.account.lower()):
            raise source.error(each.line, "the account has no name: fill it in")
        account = accounts.setdefault(key, Account(key, for_cell(each.account)))
        try:
            _apply(source, each, account)
        except BadInput as error:
            raise source.error(each.line, str(error)) from None
    if ROOT in accounts:  # The root account is kept only if users other than root can run jobs in it.
        root = accounts[ROOT]
        root.share, root.max_gpus = sum(share for user, share in root.users.items() if user != ROOT), None
        if not root.users.keys() - {ROOT}:
            del accounts[ROOT]
    if not accounts:
        raise BadInput(f"{source.path} has no accounts besides root: import the jobs without it")
    if any(len(set(account.users.values())) > 1 for account in accounts.values()):
        source.assume("Users' own shares are left out: within a budget, users share equally.")
    if cut := [account.name for account in accounts.values() if account.name.endswith("+")]:
        raise BadInput(f"{source.path} has names that are cut off ({some(cut)}): export it again with -P")
    return list(accounts.values())


def _apply(source: Source, association: _Association, account: Account) -> None:
    options = association.options
    share = _share(options.get("fairshare") or options.get("share") or "1")
    if association.user:
        account.users[association.user] = 1 if share is None else share
        return
    account.parent = "" if association.parent.lower() == ROOT else association.parent.lower()
    account.share = share
    if (purpose := for_cell(options.get("description", ""))).lower() != account.key:
        account.purpose = purpose
    if (limits := options.get("grptres", "")).endswith("+"):
        source.assume("Limits in GrpTRES that are cut off are left out: export it with -P.")
    elif (gpus := parse_tres(limits).gpus) is not None:
        account.max_gpus = min(int(gpus), MAX_GPUS)
        source.assume("An account's GrpTRES for GPUs becomes max_gpus. Other limits, and QOS, are left out.")
    if "gres/gpu" in options.get("grptresmins", "").lower():
        source.assume("GrpTRESMins is left out, because its period is unknown: set max_gpu_hours if you want it.")


def _share(cell: str) -> float | None:
    if cell.lower() in ("parent", str(USE_PARENT)):
        return None
    wholes = {number for number in number_readings(cell).values() if 0 <= number < 2**32 and not number % 1}
    if len(wholes) != 1:
        raise BadInput(f"the share {cell[:40]!r} must be a whole number, or 'parent'")
    return wholes.pop()
