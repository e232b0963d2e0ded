"""/budgets: the tree or one branch of it, and the same as CSV."""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlencode

from fastapi import Depends, Request, Response
from markupsafe import Markup

from fairgpu import wire
from fairgpu.api.bodies import Sentence
from fairgpu.api.bridge import Server
from fairgpu.budgets import views as budget_views
from fairgpu.budgets.records import Grant, ShareRequest, Version
from fairgpu.budgets.tables import BudgetLog
from fairgpu.controller.lab import LabView
from fairgpu.core.budgets import BudgetTree, within
from fairgpu.errors import NotFound, did_you_mean
from fairgpu.slurm.accounts import is_unused_root
from fairgpu.tables.cells import csv_row
from fairgpu.units import parse_duration
from fairgpu.web import pages
from fairgpu.web.budgets.forms import Rights
from fairgpu.web.budgets.history import Reading, current, gpus_over_time
from fairgpu.web.filters import clock

router = pages.router()
ROWS = 50
RECENT = 8
LONG_HISTORY = 200
_FIGURES = (
    "share",
    "claim",
    "gpus",
    "spare_gpus",
    "queued_gpus",
    "owed",
    "received",
    "spare",
    "delivered",
    "lost_funded",
    "lost_spare",
)


@dataclass(frozen=True, slots=True)
class Choice:
    """The filters in the page's query string."""

    budget: Sentence = ""
    since: Literal["1d", "7d", "30d", "90d"] = "7d"
    pool: Sentence = ""
    q: Sentence = ""
    all: bool = False

    def link(self, path: str = "/budgets", **changes: object) -> str:
        values = {"budget": self.budget, "since": self.since != "7d" and self.since, "pool": self.pool} | changes
        query = urlencode({key: value for key, value in values.items() if value}, safe="/")
        return f"{path}?{query}" if query else path

    def covers(self, path: str) -> bool:
        return not self.budget or within(path, self.budget)


class Row(NamedTuple):
    budget: wire.Budget
    now: wire.Usage | None  # It is None while there are no nodes.
    past: wire.BudgetFigures | None


class State(NamedTuple):
    tree: BudgetTree
    budgets: list[wire.Budget]
    grants: list[Grant]
    requests: list[ShareRequest]


Chosen = Annotated[Choice, Depends()]


@router.get("/budgets")
async def show_budgets(request: Request, server: Server, viewer: pages.Viewer, choice: Chosen) -> Response:
    state = await server.read(_state)
    pools, pool, reading, rows = await _table(request, state, choice)
    log = BudgetLog(server.controller.store)
    limit = LONG_HISTORY if choice.all else RECENT
    history = await asyncio.to_thread(log.history, choice.budget or None, limit + 1)
    decided = [r for r in await asyncio.to_thread(log.requests, LONG_HISTORY) if r.decided and choice.covers(r.path)]
    shown = _matching(rows, choice.q) if choice.q or choice.all else _upper_levels(rows)
    return pages.page(
        request,
        "budgets/tree.html",
        choice=choice,
        tree=state.tree,
        rights=Rights(state.tree, viewer),
        pools=pools,
        pool=pool,
        branch=rows[0] if choice.budget else None,
        rows=shown if choice.all else shown[:ROWS],
        total=len(shown if choice.q else rows),
        users=_users(reading, choice),
        period=reading.steps.until - reading.steps.since,
        chart=gpus_over_time(reading, state.tree, choice.budget),
        grants=[budget_views.of_grant(grant) for grant in state.grants if choice.covers(grant.path)],
        pending=[budget_views.of_request(each) for each in state.requests if choice.covers(each.path)],
        decided=[budget_views.of_request(each) for each in decided[:limit]],
        history=[budget_views.of_version(version) for version in history[:limit]],
        with_clocks=_with_clocks,
        has_older=len(history) > limit,
        undoable=_undoable(history, state.grants),
    )


@router.get("/budgets.csv")
async def download_budgets(request: Request, server: Server, viewer: pages.Viewer, choice: Chosen) -> Response:
    _, pool, _, rows = await _table(request, await server.read(_state), choice)
    table: list[list[object]] = [["budget", "purpose", "pool", *_FIGURES]]
    for budget, now, past in rows:
        figures: dict[str, object] = {**(past or {}), **(now or {})}  # Today's claim replaces the period's mean.
        table.append([budget["path"], budget["purpose"], pool, *map(figures.get, _FIGURES)])
    text = "".join(csv_row(row) + "\r\n" for row in table)
    attached = {"Content-Disposition": f'attachment; filename="budgets-{choice.since}.csv"'}
    # Excel needs the byte order mark.
    return Response(text.encode("utf-8-sig", "replace"), headers=attached, media_type="text/csv")


def _state(lab: LabView) -> State:
    grants, requests = lab.budgets.grants, lab.budgets.requests
    return State(
        lab.scheduler.tree, budget_views.views(lab.budgets), sorted(grants.values()), sorted(requests.values())
    )


async def _table(request: Request, state: State, choice: Choice) -> tuple[list[str], str | None, Reading, list[Row]]:
    """Return all the pools, the chosen one, its past use, and a row for each budget of the chosen branch."""
    pools = [usage["pool"] for usage in state.budgets[0]["pools"]]
    if choice.pool and choice.pool not in pools:
        raise NotFound(f"there is no pool {choice.pool[:100]!r}. {did_you_mean(choice.pool, pools)}")
    if choice.budget:
        state.tree[choice.budget]  # This raises NotFound for an unknown budget.
    pool = choice.pool or next(iter(pools), None)
    reading = await current(request, parse_duration(choice.since), pool)
    rows = [
        Row(budget, next((u for u in budget["pools"] if u["pool"] == pool), None), reading.figures.get(budget["path"]))
        for budget in state.budgets
        if choice.covers(budget["path"])
        and (choice.budget or budget["path"] in reading.figures or not is_unused_root(budget))
    ]
    return pools, pool, reading, rows


def _users(reading: Reading, choice: Choice) -> list[tuple[str, str, wire.UserShare]]:
    """Each user of the branch, in each of their budgets there. Those who fell furthest short come first."""
    rows = [(user, *each) for user, figures in reading.users.items() for each in figures["budgets"].items()]
    shown = (row for row in rows if choice.covers(row[1]))
    return sorted(shown, key=lambda row: min(row[2]["received"] - row[2]["owed"], 0))


def _matching(rows: list[Row], words: str) -> list[Row]:
    def text(budget: wire.Budget) -> str:
        return " ".join([budget["path"], budget["purpose"], *budget["members"], *budget["managers"]]).casefold()

    return [row for row in rows if all(word in text(row.budget) for word in words.casefold().split())]


def _upper_levels(rows: list[Row]) -> list[Row]:
    """Keep as many whole levels of the tree as fit, and at least one level with several budgets."""
    sizes = Counter(row.budget["path"].count("/") for row in rows)
    deepest, shown = 0, 0
    for depth in sorted(sizes):
        if shown > 1 and shown + sizes[depth] > ROWS:
            break
        deepest, shown = depth, shown + sizes[depth]
    return [row for row in rows if row.budget["path"].count("/") <= deepest]


def _with_clocks(change: str) -> Markup:
    """Mark up the times in a grant's description, so that they are shown in the reader's zone."""
    parts = re.split(r"(\d{4}-[\d-]+T[\d.]+:[\d:.]+Z)", change) if change.startswith("grant ") else [change]
    return Markup().join(clock(part) if n % 2 else part for n, part in enumerate(parts))


def _undoable(history: list[Version], live: list[Grant]) -> set[int]:
    """Return the versions that can be undone. The first cannot, since that would remove every budget."""
    spent = {1, *(version.undoes for version in history)}
    grants = {grant.id for grant in live}
    return {v.version for v in history if v.version not in spent and (v.edits or v.moved or v.granted in grants)}
