"""What administrators did by hand to nodes, partitions, and other people's jobs and tokens.

It is read from the entries of the audit trail that belong to no job, which are few and have an index.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from sqlalchemy import select

from fairgpu import wire
from fairgpu.health import maintenance
from fairgpu.health.maintenance import Window
from fairgpu.state.callers import Caller
from fairgpu.state.clock import iso
from fairgpu.state.jobs import Jobs
from fairgpu.store.reading import Reader
from fairgpu.store.schema import events
from fairgpu.text import some

_OVERRULED = "owner overruled"
_OF_NODES = ("node drained", "node resumed", "maintenance planned", "maintenance cancelled")
_OF_TOKENS = ("token created", "token revoked")
_KINDS = (*_OF_NODES, "partition governed", "partition released", _OVERRULED, *_OF_TOKENS)


def note_on_jobs(jobs: Jobs, caller: Caller, kind: str, ids: Collection[int], **options: Any) -> None:
    """Record a command on these jobs or arrays, and once more for each owner who is not the caller."""
    labels = defaultdict(list)
    for id in ids:
        jobs.writes.note(kind, id, by=caller.name, **options)
        if caller.admin and (owner := jobs.sample(jobs.find(id)).job.request.user) != caller.name:
            labels[owner].append(jobs.label(id))
    changed = [name for name, value in options.items() if value is not None]
    for owner, theirs in labels.items():
        jobs.writes.note(_OVERRULED, by=caller.name, action=kind, user=owner, jobs=theirs, options=changed or None)


def of_nodes(store: Reader, since: int, node: str | None = None) -> list[wire.Action]:
    """The drains, resumes and maintenance windows of one node or of all, oldest first. Any thread may call this."""
    return [
        _view(at, kind, details, window)
        for at, kind, details, window in _entries(store, since, _OF_NODES)
        if node is None or (window.covers(node) if window else details["node"] == node)
    ]


def everything(store: Reader, since: int, reader: Caller) -> list[wire.Action]:
    """Oldest first. A token is shown only to its owner and to administrators. Any thread may call this."""

    def shows_token(by: str, owner: str | None) -> bool:
        return owner not in (None, by) and (reader.admin or reader.name == owner)

    return [
        _view(at, kind, details, window)
        for at, kind, details, window in _entries(store, since, _KINDS)
        if kind not in _OF_TOKENS or shows_token(details["by"], details.get("user"))
    ]


def _entries(store: Reader, since: int, kinds: Collection[str]) -> Iterator[tuple[int, str, Any, Window | None]]:
    query = select(*events.c["at", "kind", "details"]).order_by(events.c.at, events.c.id)
    with store.reading() as db:
        rows = db.execute(query.where(events.c.job.is_(None), events.c.at >= since, events.c.kind.in_(kinds))).all()
        windows = {row.id: Window(*row) for row in db.execute(select(maintenance.TABLE))}
    return ((at, kind, details, windows.get(details.get("window"))) for at, kind, details in rows)


def _view(at: int, kind: str, details: Mapping[str, Any], window: Window | None) -> wire.Action:
    action = details.get("action", kind)
    return wire.Action(
        at=iso(at),
        user=details["by"],
        action=action,
        node=details.get("node"),
        summary=f"{action.split()[1]} {_target(details, window)}",
        reason=window.reason if window and kind == "maintenance planned" else details.get("reason", ""),
    )


def _target(details: Mapping[str, Any], window: Window | None) -> str:
    if window:
        return f"maintenance window {window.id} for {some(window.nodes) or 'all nodes'}"
    if "node" in details:
        return f"{details['node']}{' by force' if details.get('force') else ''}"
    if "partition" in details:
        return f"partition {details['partition']}"
    if "token" in details:
        return f"{details['user']}'s token {details['token']}"
    options = f" ({', '.join(details['options'])})" if "options" in details else ""
    return f"{details['user']}'s {'jobs' if len(details['jobs']) > 1 else 'job'} {some(details['jobs'])}{options}"
