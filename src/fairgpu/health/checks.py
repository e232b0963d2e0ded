"""Running each check on each node in service, at its own pace, on threads of its own."""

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
class _Turn:
    node: str
    check: Check
    due: float = 0
    running: bool = False
    failures: int | None = None  # in a row; None before the first run


class Checker:
    def __init__(
        self, settings: Settings, report: ReportFault, on_recovery: Callable[[], object], must_lead: Callable[[], None]
    ) -> None:
        self._settings, self._report, self._on_recovery, self._must_lead = settings, report, on_recovery, must_lead
        self._turns: dict[str, list[_Turn]] = {}
        self._changed = threading.Condition()
        self._running = 0
        self._closed = False
        if settings.checks:
            threading.Thread(target=self._dispatch, name="checks", daemon=True).start()

    def watch(self, nodes: Iterable[str]) -> None:
        """Check these from now on. What is under way on any other node is disregarded."""
        with self._changed:
            self._turns = {n: self._turns.get(n) or [_Turn(n, check) for check in self._settings.checks] for n in nodes}
            self._changed.notify()

    def passes(self, node: str) -> bool:
        turns = self._turns.get(node)
        return turns is not None and all(turn.failures == 0 for turn in turns)

    def check_now(self, node: str) -> str | None:
        """The first complaint of any check. It blocks."""
        return next(filter(None, (self._run(check, node) for check in self._settings.checks)), None)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _dispatch(self) -> None:
        with self._changed:
            while not self._closed:
                idle = (turn for turns in self._turns.values() for turn in turns if not turn.running)
                turn = min(idle, key=lambda turn: turn.due, default=None) if self._running < AT_ONCE else None
                if turn is None or turn.due > time.monotonic():
                    self._changed.wait(turn.due - time.monotonic() if turn else None)
                else:
                    turn.running, turn.due = True, time.monotonic() + turn.check.every / SECOND
                    self._running += 1
                    threading.Thread(target=self._take, args=(turn,), name="check", daemon=True).start()

    def _take(self, turn: _Turn) -> None:
        try:
            self._must_lead()
            problem = self._run(turn.check, turn.node)
            with self._changed:
                if turn in self._turns.get(turn.node, ()):
                    self._record(turn, problem)
        except Unavailable:
            pass
        finally:
            with self._changed:
                turn.running = False
                self._running -= 1
                self._changed.notify()

    def _record(self, turn: _Turn, problem: str | None) -> None:
        before = turn.failures
        turn.failures = (before or 0) + 1 if problem else 0
        if problem and turn.failures >= turn.check.failures:
            self._report(Fault(turn.node, "check", problem))
        elif not problem and before != 0:
            self._on_recovery()

    def _run(self, check: Check, node: str) -> str | None:
        problem = Command(check.command, self._settings.folder, check.timeout, node).run()
        return problem and f"check {check.name} {problem}"
