"""The part of the controller's step that takes in reports before the plan, and tells the engine after the commit."""

from collections.abc import Iterable

from fairgpu.controller.lab import Lab, LabView
from fairgpu.controller.reported.backlog import LONG_AGO, Backlog, Heard
from fairgpu.controller.reported.comments import Comments
from fairgpu.controller.reported.intake import Intake
from fairgpu.core.model import NodeState
from fairgpu.errors import Unavailable
from fairgpu.executors.base import Engine, HistorySeen, JobSeen, OfJob
from fairgpu.store.records import JobRecord, Writes
from fairgpu.store.store import Deposed
from fairgpu.units import SECOND


class Reported:
    def __init__(self, engine: Engine, lab: Lab) -> None:
        self._engine, self.backlog = engine, Backlog()
        self._put_off: list[Heard] = []
        self._comments = Comments()
        self.loaded(lab)

    def loaded(self, lab: Lab) -> None:
        """The engine is asked again only once a step has succeeded, or an outage would fill the backlog."""
        lab.jobs.spelling = self._engine.spelling
        self._intake, self._is_expecting = Intake(lab), False
        self._drains: dict[str, str | None] | None = None

    def hear(self, seen: OfJob, now: int) -> Heard:
        """Any thread may call this."""
        if isinstance(seen, JobSeen) and seen.ended and seen.ended[1] > LONG_AGO:
            return Heard(now, seen, is_history=(seen.user, seen.reference) not in self._intake.lab.jobs.reported)
        return Heard(now, seen, is_history=isinstance(seen, HistorySeen))

    def expect(self) -> None:
        jobs, self._is_expecting = self._intake.lab.jobs, True
        until = jobs.store.history_until()
        age = None if until is None else max(jobs.scheduler.now - until, 0) / SECOND
        self._engine.expect({reference: user for user, reference in jobs.reported}, age)

    def wake_at(self) -> int | None:
        return self._intake.lab.scheduler.now if self.backlog or not self._is_expecting else self._comments.wake_at

    def decide(self, ended: Iterable[int]) -> None:
        """`ended` are the jobs whose attempts may have ended in this step."""
        lab = self._intake.lab
        # After a move, memory has the budgets' old names until it is loaded again.
        reports = [] if lab.budgets.moved else self.backlog.take()
        records = [lab.jobs[id] for id in ended if id in lab.jobs and lab.jobs[id].job.reported]
        self._put_off = self._intake.apply(reports, records)

    def committed(self) -> None:
        self.backlog.committed(self._put_off)

    def failed(self, error: Exception) -> None:
        is_bad_row = any(kind.__name__ in ("IntegrityError", "DataError") for kind in type(error.__cause__).__mro__)
        by_bug = is_bad_row or not isinstance(error, Unavailable | Deposed)
        self.backlog.failed(by_bug, self._intake.under_way)
        self._intake.under_way = None

    def act(self, writes: Writes, repaired: Iterable[str]) -> None:
        lab = self._intake.lab
        if not self._is_expecting:
            self.expect()
        changed: Iterable[JobRecord] = writes.jobs.values()
        names = [*(node.name for node in writes.nodes), *repaired]
        if self._drains is None:
            self._drains, changed, names = {}, lab.jobs.values(), list(lab.nodes)
        for name in names:
            if name in lab.nodes and self._drains.get(name, "") != (reason := _drain(lab, name)):
                self._drains[name] = reason
                self._engine.set_drained(name, reason)
        if news := self._comments.update(lab.jobs, changed):
            self._engine.explain(news)


def _drain(lab: LabView, name: str) -> str | None:
    """Why we keep new work off a node, if we do."""
    node, repair = lab.nodes[name], lab.repairs.get(name)
    if node.drain or node.state is NodeState.READY:
        return node.drain
    if repair and (repair.drained is not None or repair.fatal):
        return repair.cause
    return "maintenance" if lab.windows.under_way(name) else None
