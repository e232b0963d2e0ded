"""Runs each health check on each node in service, at the check's own interval, on background threads."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fairgpu.errors import Unavailable
from fairgpu.health.commands import Command
from fairgpu.health.faults import Fault, ReportFault
from fairgpu.health.settings import Check, Settings
from fairgpu.units import SECOND

AT_ONCE = 16


@dataclass(eq=False, slots=True)
class _ScheduledCheck:
    node: str
    check: Check
    due: float = 0
    running: bool = False
    failures: int | None = None  # The check has failed this many times in a row. It is None before the first run.


class Checker:
    def __init__(
        self, settings: Settings, report: ReportFault, on_recovery: Callable[[], object], must_lead: Callable[[], None]
    ) -> None:
        self._settings, self._report, self._on_recovery, self._must_lead = settings, report, on_recovery, must_lead
        self._scheduled: dict[str, list[_ScheduledCheck]] = {}
        self._changed = threading.Condition()
        self._running = 0
        self._closed = False
        if settings.checks:
            threading.Thread(target=self._dispatch, name="checks", daemon=True).start()

    def watch(self, nodes: Iterable[str]) -> None:
        """Check these nodes from now on. The results of checks under way on other nodes are ignored."""
        with self._changed:
            self._scheduled = {
                n: self._scheduled.get(n) or [_ScheduledCheck(n, check) for check in self._settings.checks]
                for n in nodes
            }
            self._changed.notify()

    def passes(self, node: str) -> bool:
        checks = self._scheduled.get(node)
        return checks is not None and all(each.failures == 0 for each in checks)

    def check_now(self, node: str) -> str | None:
        """Run every check on the node, and return the first failure. This blocks."""
        return next(filter(None, (self._run(check, node) for check in self._settings.checks)), None)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _dispatch(self) -> None:
        with self._changed:
            while not self._closed:
                idle = (each for checks in self._scheduled.values() for each in checks if not each.running)
                each = min(idle, key=lambda each: each.due, default=None) if self._running < AT_ONCE else None
                if each is None or each.due > time.monotonic():
                    self._changed.wait(each.due - time.monotonic() if each else None)
                else:
                    each.running, each.due = True, time.monotonic() + each.check.every / SECOND
                    self._running += 1
                    threading.Thread(target=self._run_scheduled, args=(each,), name="check", daemon=True).start()

    def _run_scheduled(self, each: _ScheduledCheck) -> None:
        try:
            self._must_lead()
            problem = self._run(each.check, each.node)
            with self._changed:
                if each in self._scheduled.get(each.node, ()):
                    self._record(each, problem)
        except Unavailable:
            pass
        finally:
            with self._changed:
                each.running = False
                self._running -= 1
                self._changed.notify()

    def _record(self, each: _ScheduledCheck, problem: str | None) -> None:
        before = each.failures
        each.failures = (before or 0) + 1 if problem else 0
        if problem and each.failures >= each.check.failures:
            self._report(Fault(each.node, "check", problem))
        elif not problem and before != 0:
            self._on_recovery()

    def _run(self, check: Check, node: str) -> str | None:
        problem = Command(check.command, self._settings.folder, check.timeout, node).run()
        return problem and f"check {check.name} {problem}"
