"""Maintenance windows. The core keeps minimum runtimes out of them, and their nodes are drained while they last."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select

from fairgpu import wire
from fairgpu.core.view import SchedulerView
from fairgpu.errors import BadInput, NotFound
from fairgpu.state import ReadOnly
from fairgpu.state.callers import Caller
from fairgpu.state.clock import iso
from fairgpu.state.nodes import NodesView
from fairgpu.store.reading import Reader
from fairgpu.store.records import Writes
from fairgpu.store.schema import table_of
from fairgpu.store.sql import last_id, replacing
from fairgpu.units import LONGEST, MINUTE, format_duration

MAX_WINDOWS = 1000


class Window(NamedTuple):
    id: int
    nodes: tuple[str, ...]  # Empty means all nodes, including those that join later.
    starts: int
    ends: int  # Cancelling a window sets this to the present, which may be before it starts.
    reason: str
    author: str

    def covers(self, node: str) -> bool:
        return not self.nodes or node in self.nodes


TABLE = table_of("windows", Window)


class WindowsView(ReadOnly[int, Window]):
    """The windows that are open or still to come, by id."""

    scheduler: SchedulerView

    def upcoming(self, node: str) -> Window | None:
        """The node's next window, which may have begun."""
        return min((w for w in self._items.values() if w.covers(node)), key=lambda w: w.starts, default=None)

    def under_way(self, node: str) -> Window | None:
        window = self.upcoming(node)
        return window if window and window.starts <= self.scheduler.now else None

    def edges(self) -> dict[int, int]:
        """When each window next opens or closes."""
        return {w.id: w.starts if w.starts > self.scheduler.now else w.ends for w in self._items.values()}

    def views(self) -> list[wire.Maintenance]:
        return [view(window) for window in sorted(self._items.values(), key=lambda window: window.starts)]


class Windows(WindowsView):
    def __init__(self, store: Reader, scheduler: SchedulerView, writes: Writes, nodes: NodesView) -> None:
        super().__init__()
        self.scheduler, self._writes, self._nodes = scheduler, writes, nodes
        with store.reading() as db:
            rows = db.execute(select(TABLE).where(TABLE.c.ends > scheduler.now).order_by(TABLE.c.id))
            self._items = {row.id: Window(*row)._replace(nodes=tuple(row.nodes)) for row in rows}
            self._last_id = last_id(db, TABLE)

    def add(self, caller: Caller, nodes: Sequence[str], starts: int, duration: int, reason: str) -> Window:
        caller.must_be_admin("plan maintenance")
        now = self.scheduler.now
        for name in nodes:
            self._nodes.find(name)
        if starts < now - MINUTE:
            raise BadInput(f"that start was {format_duration(now - starts)} ago: give a time to come")
        if starts > now + LONGEST:
            raise BadInput(f"that start is further off than the limit of {format_duration(LONGEST)}")
        if len(self._items) >= MAX_WINDOWS:
            raise BadInput(f"the limit of {MAX_WINDOWS:,} maintenance windows is reached: cancel some")
        starts = max(starts, now)
        window = Window(self._last_id + 1, tuple(sorted(set(nodes))), starts, starts + duration, reason, caller.name)
        self._check_protected_jobs(window)
        self._items[window.id], self._last_id = window, window.id
        self._writes.add(replacing(TABLE, [window._asdict()]))
        self._writes.note(
            "maintenance planned", window=window.id, by=caller.name, start=iso(starts), end=iso(window.ends)
        )
        return window

    def _check_protected_jobs(self, window: Window) -> None:
        now = self.scheduler.now
        gone_by = [
            (attempt.preemptible_at(now) + attempt.job.request.grace, attempt.job.id)
            for node in self.scheduler.nodes.values()
            if window.covers(node.name)
            for attempt in node.attempts
            if attempt.staying and attempt.preemptible_at(now) > now
        ]
        if gone_by and (last := max(gone_by))[0] > window.starts:
            raise BadInput(
                f"job {last[1]} is protected, and with its grace may stay for another "
                f"{format_duration(last[0] - now)}: "
                f"start after {iso(last[0])}, or first stop it with `fairgpu node drain --force`"
            )

    def cancel(self, caller: Caller, window_id: int) -> Window:
        caller.must_be_admin("cancel maintenance")
        if window_id not in self._items:
            raise NotFound(f"there is no maintenance window {window_id}. `fairgpu node maintenance list` shows them")
        window = self._items.pop(window_id)
        self._writes.add(replacing(TABLE, [window._replace(ends=self.scheduler.now)._asdict()]))
        self._writes.note("maintenance cancelled", window=window_id, by=caller.name)
        return window

    def expire(self) -> None:
        for window in [window for window in self._items.values() if window.ends <= self.scheduler.now]:
            del self._items[window.id]


def view(window: Window) -> wire.Maintenance:
    return wire.Maintenance(
        id=window.id,
        nodes=list(window.nodes),
        start=iso(window.starts),
        end=iso(window.ends),
        reason=window.reason,
        user=window.author,
    )
