"""/budgets: the tree or one branch of it, and the same as CSV."""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlencode

from fastapi import Depends, Request, Response
from markupsafe import Markup

from fairgpu import reports, wire
from fairgpu.api.bodies import Sentence
from fairgpu.api.bridge import Server
from fairgpu.api.routes.reports import in_turn
from fairgpu.budgets import views as budget_views
from fairgpu.budgets.claims import Claims
from fairgpu.budgets.plan import has_stray_default
from fairgpu.budgets.records import Grant, ShareRequest, Version
from fairgpu.budgets.tables import BudgetLog
from fairgpu.controller.lab import LabView
from fairgpu.core.budgets import BudgetTree, parent_of, within
from fairgpu.errors import NotFound, did_you_mean
from fairgpu.tables.cells import csv_row
from fairgpu.units import parse_duration
from fairgpu.web import pages
from fairgpu.web.budgets import table
from fairgpu.web.budgets.forms import Rights
from fairgpu.web.budgets.history import current, gpus_over_time
from fairgpu.web.budgets.table import Row
from fairgpu.web.filters import clock

router = pages.router()
ROWS = 50
RECENT = 8
LONG_HISTORY = 200
_TODAY = ("share", "claim", "gpus", "spare_gpus", "queued_gpus")
_PAST = ("owed", "received", "spare", "delivered", "lost_funded", "lost_spare")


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


class State(NamedTuple):
    tree: BudgetTree
    budgets: list[wire.Budget]
    grants: list[Grant]
    requests: list[ShareRequest]
    claims: Claims


Chosen = Annotated[Choice, Depends()]


@router.get("/budgets")
async def show_budgets(request: Request, server: Server, viewer: pages.Viewer, choice: Chosen) -> Response:
    state = await server.read(_state)
    pools, pool = _pools(state, choice)
    reading = await current(request, parse_duration(choice.since), pool)
    rows = _rows(state, reading.report, pool, choice)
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
        users=table.people(reading.report, choice.budget),
        report=reading.report,
        chart=gpus_over_time(reading, state.tree, choice.budget),
        grants=[budget_views.of_grant(grant, state.claims) for grant in state.grants if choice.covers(grant.path)],
        pending=[budget_views.of_request(each, state.claims) for each in state.requests if choice.covers(each.path)],
        decided=[budget_views.of_request(each, state.claims) for each in decided[:limit]],
        history=[budget_views.of_version(version) for version in history[:limit]],
        archived=[
            b for b in state.tree.archived.values() if choice.covers(b.path) and b.parent not in state.tree.archived
        ],
        has_stray_default=has_stray_default(state.tree),
        with_clocks=_with_clocks,
        has_older=len(history) > limit,
        undoable=_undoable(history, state.grants),
    )


@router.get("/budgets.csv")
async def download_budgets(
    server: Server, viewer: pages.Viewer, choice: Chosen, by: Literal["user"] | None = None
) -> Response:
    """A file is kept, so its figures are added up afresh, and never taken from the page's cache."""
    state, controller = await server.read(_state), server.controller
    _, pool = _pools(state, choice)
    now = controller.clock.now()
    since = now - parse_duration(choice.since)
    report = await in_turn(lambda: reports.report(controller.store, controller.policy, since, now, pool, None, "user"))
    rows, dates = _rows(state, report, pool, choice), (report["since"], report["until"])
    lines: list[list[object]]
    if by:
        lines = [["since", "until", "user", "budget", *_PAST, "pool"]]
        for user, path, past in table.people(report, choice.budget):
            lines.append([*dates, user, path, *map(past.get, _PAST), pool])
    else:
        parents = {parent_of(row.path) for row in rows}
        lines = [["budget", "purpose", "pool", *_TODAY, *_PAST, "since", "until", "leaf", "state"]]
        for path, budget, use, past, gone in rows:
            today = use or ({"share": budget["share"], "claim": state.tree.claim(path, "")} if budget else {})
            figures = *(today.get(key, 0) for key in _TODAY), *map(past.get, _PAST)
            lines.append(
                [path, budget and budget["purpose"], pool, *figures, *dates, path not in parents, gone or "open"]
            )
    text = "".join(csv_row(line) + "\r\n" for line in lines)
    name = f"{'users' if by else 'budgets'}-{dates[0][:10]}-to-{dates[1][:10]}.csv"
    attached = {"Content-Disposition": f'attachment; filename="{name}"'}
    # Excel needs the byte order mark.
    return Response(text.encode("utf-8-sig", "replace"), headers=attached, media_type="text/csv")


def _state(lab: LabView) -> State:
    grants, requests = lab.budgets.grants, lab.budgets.requests
    return State(
        lab.scheduler.tree,
        budget_views.views(lab.budgets, archived=True),
        sorted(grants.values()),
        sorted(requests.values()),
        Claims(lab.budgets),
    )


def _pools(state: State, choice: Choice) -> tuple[list[str], str | None]:
    """Return all the pools, and the chosen one."""
    pools = [usage["pool"] for usage in state.budgets[0]["pools"]]
    if choice.pool and choice.pool not in pools:
        raise NotFound(f"there is no pool {choice.pool[:100]!r}. {did_you_mean(choice.pool, pools)}")
    return pools, choice.pool or next(iter(pools), None)


def _rows(state: State, report: wire.Report, pool: str | None, choice: Choice) -> list[Row]:
    if not (rows := table.rows(state.budgets, report, pool, choice.budget)) and choice.budget:
        state.tree[choice.budget]  # This raises NotFound, with the nearest names.
    return rows


def _matching(rows: list[Row], words: str) -> list[Row]:
    def text(row: Row) -> str:
        more = [budget["purpose"], *budget["members"], *budget["managers"]] if (budget := row.budget) else []
        return " ".join([row.path, *more]).casefold()

    return [row for row in rows if all(word in text(row) for word in words.casefold().split())]


def _upper_levels(rows: list[Row]) -> list[Row]:
    """Keep as many whole levels of the tree as fit, and at least one level with several budgets."""
    sizes = Counter(row.path.count("/") for row in rows)
    deepest, shown = 0, 0
    for depth in sorted(sizes):
        if shown > 1 and shown + sizes[depth] > ROWS:
            break
        deepest, shown = depth, shown + sizes[depth]
    return [row for row in rows if row.path.count("/") <= deepest]


def _with_clocks(change: str) -> Markup:
    """Mark up the times in a grant's description, so that they are shown in the reader's zone."""
    parts = re.split(r"(\d{4}-[\d-]+T[\d.]+:[\d:.]+Z)", change) if change.startswith("grant ") else [change]
    return Markup().join(clock(part) if n % 2 else part for n, part in enumerate(parts))


def _undoable(history: list[Version], live: list[Grant]) -> set[int]:
    """Return the versions that can be undone. The first cannot, since that would remove every budget."""
    spent = {1, *(version.undoes for version in history)}
    grants = {grant.id for grant in live}
    return {v.version for v in history if v.version not in spent and (v.edits or v.moved or v.granted in grants)}
