"""Maintenance windows. The core keeps minimum runtimes out of them, and nodes.py drains their nodes while they last."""

from collections.abc import Sequence

from fairgpu import wire
from fairgpu.controller.lab import Lab
from fairgpu.errors import BadInput, NotFound
from fairgpu.health.windows import Window
from fairgpu.state.callers import Caller
from fairgpu.state.clock import iso
from fairgpu.units import LONGEST, MINUTE, format_duration

MAX_WINDOWS = 1000


def add(lab: Lab, caller: Caller, nodes: Sequence[str], starts: int, duration: int, reason: str) -> Window:
    caller.must_be_admin("plan maintenance")
    now = lab.scheduler.now
    for name in nodes:
        lab.node(name)
    if starts < now - MINUTE:
        raise BadInput(f"that start was {format_duration(now - starts)} ago: give a time to come")
    if starts > now + LONGEST:
        raise BadInput(f"that start is further off than the limit of {format_duration(LONGEST)}")
    if len(lab.windows) >= MAX_WINDOWS:
        raise BadInput(f"the limit of {MAX_WINDOWS:,} maintenance windows is reached: cancel some")
    starts = max(starts, now)
    window = Window(lab.last_window_id + 1, tuple(sorted(set(nodes))), starts, starts + duration, reason, caller.name)
    _check_contracts(lab, window)
    lab.last_window_id = window.id
    lab.windows[window.id] = lab.writes.windows[window.id] = window
    lab.note("maintenance planned", window=window.id, by=caller.name, start=iso(starts), end=iso(window.ends))
    return window


def _check_contracts(lab: Lab, window: Window) -> None:
    now = lab.scheduler.now
    gone_by = [
        (attempt.preemptible_at(now) + attempt.job.request.grace, attempt.job.id)
        for node in lab.scheduler.nodes.values()
        if window.covers(node.name)
        for attempt in node.attempts
        if attempt.notice is None and attempt.preemptible_at(now) > now
    ]
    if gone_by and (last := max(gone_by))[0] > window.starts:
        raise BadInput(
            f"job {last[1]} is protected, and with its grace may stay for another {format_duration(last[0] - now)}: "
            f"start after {iso(last[0])}, or first stop it with `fairgpu node drain --force`"
        )


def cancel(lab: Lab, caller: Caller, window_id: int) -> Window:
    caller.must_be_admin("cancel maintenance")
    if window_id not in lab.windows:
        raise NotFound(f"there is no maintenance window {window_id}. `fairgpu node maintenance list` shows them")
    window = lab.windows.pop(window_id)
    lab.writes.windows[window_id] = window._replace(ends=lab.scheduler.now)
    lab.note("maintenance cancelled", window=window_id, by=caller.name)
    return window


def upcoming(lab: Lab, node: str) -> Window | None:
    """The node's next window, which may have begun."""
    return min((w for w in lab.windows.values() if w.covers(node)), key=lambda w: w.starts, default=None)


def under_way(lab: Lab, node: str) -> Window | None:
    window = upcoming(lab, node)
    return window if window and window.starts <= lab.scheduler.now else None


def expire(lab: Lab) -> None:
    for window in [window for window in lab.windows.values() if window.ends <= lab.scheduler.now]:
        del lab.windows[window.id]


def edges(lab: Lab) -> dict[int, int]:
    """When each window next opens or closes."""
    return {w.id: w.starts if w.starts > lab.scheduler.now else w.ends for w in lab.windows.values()}


def view(window: Window) -> wire.Maintenance:
    return wire.Maintenance(
        id=window.id,
        nodes=list(window.nodes),
        start=iso(window.starts),
        end=iso(window.ends),
        reason=window.reason,
        user=window.author,
    )


def views(lab: Lab) -> list[wire.Maintenance]:
    return [view(window) for window in sorted(lab.windows.values(), key=lambda window: window.starts)]
