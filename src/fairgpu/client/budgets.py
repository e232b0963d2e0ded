"""The client's methods for budgets, grants, requests and previews."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

from fairgpu.client.arguments import as_seconds, as_segment
from fairgpu.client.transport import Transport

if TYPE_CHECKING:
    from datetime import datetime

    from fairgpu.wire import Budget, BudgetChanges, BudgetVersion, Grant, Preview, ShareRequest


class Budgets:
    """Every change takes `dry_run` and `version`. It raises Conflict if what it changes has changed since then."""

    _transport: Transport

    def budgets(self, *, archived: bool = False) -> list[Budget]:
        """List the budgets in force, parents before their children. With `archived`, archived ones follow."""
        return cast("list[Budget]", self._list("/budgets", "share", archived=archived))

    def set_budget(
        self,
        path: str,
        *,
        reason: str,
        share: float | None = None,
        pool: str | None = None,
        pool_shares: Mapping[str, float | None] | None = None,
        purpose: str | None = None,
        members: Sequence[str] | None = None,
        managers: Sequence[str] | None = None,
        add_members: Sequence[str] | None = None,
        remove_members: Sequence[str] | None = None,
        add_managers: Sequence[str] | None = None,
        remove_managers: Sequence[str] | None = None,
        limits: Mapping[str, float | None] | None = None,
        dry_run: bool = False,
        version: int | None = None,
    ) -> BudgetChanges:
        """Change what is given, or create the budget. With `pool`, the share is for that pool only.

        `limits` has the keys of a budget's own `limits`. None lifts a limit, or in `pool_shares` removes a share.
        `members` and `managers` replace whole lists, while adding and removing keep whoever else is on them.
        """
        body = {"share": share, "pool": pool, "purpose": purpose, "members": members, "managers": managers}
        body |= {"add_members": add_members, "remove_members": remove_members}
        body |= {"add_managers": add_managers, "remove_managers": remove_managers}
        route = f"/budgets/{as_segment(path)}"
        tables = {"limits": dict(limits or {}), "pool_shares": dict(pool_shares or {}) or None}
        return self._change("PATCH", route, reason, dry_run, version, **body, **tables)

    def apply_budgets(
        self,
        text: str,
        *,
        filename: str = "budgets.yaml",
        reason: str | None = None,
        dry_run: bool = False,
        version: int | None = None,
    ) -> BudgetChanges:
        """Make the tree match the text of a configuration file. Errors refer to it as `filename`."""
        return self._change("PUT", "/budgets", reason, dry_run, version, text=text, filename=filename)

    def move_budget(
        self, path: str, to: str, *, reason: str, dry_run: bool = False, version: int | None = None
    ) -> BudgetChanges:
        """Rename or move a branch, with its jobs, usage and history."""
        return self._change("POST", f"/budgets/{as_segment(path)}/move", reason, dry_run, version, to=to)

    def archive_budget(
        self, path: str, *, reason: str, dry_run: bool = False, version: int | None = None
    ) -> BudgetChanges:
        """Close a branch. It stays in reports."""
        return self._change("POST", f"/budgets/{as_segment(path)}/archive", reason, dry_run, version)

    def restore_budget(
        self, path: str, *, reason: str, dry_run: bool = False, version: int | None = None
    ) -> BudgetChanges:
        """Bring back an archived branch, with its shares, people and limits."""
        return self._change("POST", f"/budgets/{as_segment(path)}/restore", reason, dry_run, version)

    def budget_history(self, path: str | None = None, *, limit: int | None = None) -> list[BudgetVersion]:
        """List the newest changes to the whole tree or to one branch. The default `limit` is 100."""
        return cast("list[BudgetVersion]", self._list("/budget-history", "author", path=path, limit=limit))

    def undo_budget_change(
        self, change: int, *, reason: str | None = None, dry_run: bool = False, version: int | None = None
    ) -> BudgetChanges:
        """Revert the change that made that version, as a new one."""
        return self._change("POST", f"/budget-history/{change:d}/undo", reason, dry_run, version)

    def grants(self, *, live: bool = False) -> list[Grant]:
        """The newest grants or, with `live`, those that are planned or active."""
        return cast("list[Grant]", self._list("/grants", "share", live=live))

    def grant(
        self,
        path: str,
        *,
        share: float,
        reason: str,
        duration: float | str | None = None,
        start: datetime | None = None,
        end: datetime | None = None,
        dry_run: bool = False,
        version: int | None = None,
    ) -> BudgetChanges:
        """Set a share from `start`, by default now, for `duration` or until `end`."""
        times = {key: time and time.astimezone().isoformat() for key, time in (("start", start), ("end", end))}
        terms = {"path": path, "share": share, "duration": as_seconds(duration), **times}
        return self._change("POST", "/grants", reason, dry_run, version, **terms)

    def revoke_grant(self, id: int, *, reason: str, dry_run: bool = False, version: int | None = None) -> BudgetChanges:
        """End a grant now."""
        return self._change("POST", f"/grants/{id:d}/revoke", reason, dry_run, version)

    def requests(self, *, pending: bool = False) -> list[ShareRequest]:
        """The newest requests or, with `pending`, those that await a decision."""
        return cast("list[ShareRequest]", self._list("/requests", "share", pending=pending))

    def request_share(
        self, path: str, *, share: float, reason: str, duration: float | str | None = None
    ) -> ShareRequest:
        """Ask for a share, for `duration` from its approval or else permanently."""
        body = {"path": path, "share": share, "duration": as_seconds(duration), "reason": reason}
        return cast("ShareRequest", self._once("POST", "/requests", "answer", body))

    def approve_request(
        self, id: int, *, reason: str | None = None, dry_run: bool = False, version: int | None = None
    ) -> BudgetChanges:
        """Approve a request for a share."""
        return self._change("POST", f"/requests/{id:d}/approve", reason, dry_run, version)

    def decline_request(self, id: int, *, reason: str) -> ShareRequest:
        """Refuse a request, or withdraw one's own."""
        return cast("ShareRequest", self._once("POST", f"/requests/{id:d}/decline", "answer", {"reason": reason}))

    def start_preview(
        self,
        path: str | None = None,
        *,
        share: float | None = None,
        pool: str | None = None,
        text: str | None = None,
        filename: str | None = None,
        request: int | None = None,
        since: float | str | None = None,
    ) -> Preview:
        """Replay recent jobs under one change: a `share` for `path`, a configuration file's `text`, or a `request`."""
        change = {"path": path, "share": share, "pool": pool, "text": text, "filename": filename, "request": request}
        body = {**change, "since": as_seconds(since)}
        return cast("Preview", self._transport.call("POST", "/previews", has="progress", body=body))

    def preview(self, id: int) -> Preview:
        """Return a preview's progress and, once its state is "done", its result."""
        return cast("Preview", self._transport.call("GET", f"/previews/{id:d}", has="progress"))

    def _list(self, route: str, has: str, **query: object) -> object:
        return self._transport.call("GET", route, has=has, many=True, query=query)

    def _change(
        self, method: str, route: str, reason: str | None, dry_run: bool, version: int | None, /, **body: object
    ) -> BudgetChanges:
        body |= {"reason": reason, "dry_run": dry_run, "version": version}
        return cast("BudgetChanges", self._once(method, route, "changes", body))

    def _once(self, method: str, route: str, has: str, body: Mapping[str, object]) -> object:
        """The transport sends a request again if its connection breaks, and the key makes that safe."""
        return self._transport.call(
            method, route, has=has, body=body, headers={"Idempotency-Key": os.urandom(16).hex()}
        )
