"""Jobs and broken nodes: those that a fatal fault stops or has just crashed, and those whose failures blame a node."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from fairgpu.controller.lab import Lab
from fairgpu.core.model import Attempt, Change, Event, Outcome
from fairgpu.errors import BadInput
from fairgpu.health import pardons
from fairgpu.health.failures import Failures
from fairgpu.health.faults import Fault
from fairgpu.store.records import Writes
from fairgpu.text import printable
from fairgpu.units import MINUTE

JUST_NOW = 2 * MINUTE  # dcgm-exporter can be a minute late with an XID
KEPT = 1000


class _Crash(NamedTuple):
    heard: int
    attempt: Attempt  # perhaps of a lab that has been replaced
    remains: pardons.Remains


class Crashes:
    def __init__(self, failing_users: int) -> None:
        self.failures = Failures(failing_users)
        self._recent: deque[_Crash] = deque(maxlen=KEPT)

    def follow(self, lab: Lab, events: Iterable[Event], writes: Writes) -> Iterator[Fault]:
        """Call it before the commit."""
        now = lab.scheduler.now
        while self._recent and self._recent[0].heard <= now - JUST_NOW:
            self._recent.popleft()
        for change, job, attempt in events:
            if not attempt or change is not Change.ENDED:
                continue
            if attempt.outcome is Outcome.COMPLETED and attempt.size:
                for node in attempt.slots:
                    self.failures.completed(node, now)
            elif attempt.outcome is Outcome.FAILED and not attempt.used_foreign_gpu:
                self._recent.append(_Crash(now, attempt, pardons.remains(lab, job, writes)))
                node, *others = attempt.slots
                command = hash(writes.jobs[job.id].payload.command)
                if not others and (fault := self.failures.failed(node, now, job.request.user, command)):
                    yield fault

    def strike(self, lab: Lab, fault: Fault) -> None:
        """Requeue the jobs of a fatal fault's GPUs, without using their retries."""
        if (node := lab.scheduler.nodes.get(fault.node)) is None:
            return
        message = f"{printable(fault.message[:1000])} ({fault.node})"
        for attempt in list(node.attempts):
            if _is_hit(attempt, fault.node, fault.gpus) and attempt.notice is None:
                lab.jobs[attempt.job.id].details[attempt.number].message = message
                lab.scheduler.force(attempt, Outcome.LOST)
        self.excuse(lab, fault.node, fault.gpus, message)

    def excuse(self, lab: Lab, node: str, gpus: tuple[int, ...], message: str, since: int = 0) -> None:
        """Requeue the jobs that have just failed on these GPUs."""
        for crash in reversed(self._recent):
            if _is_hit(crash.attempt, node, gpus) and crash.heard > max(lab.scheduler.now - JUST_NOW, since):
                with suppress(BadInput):  # Its budget has gone meanwhile, or it has been resubmitted.
                    _pardon(lab, crash, message)


def _is_hit(attempt: Attempt, node: str, gpus: tuple[int, ...]) -> bool:
    held = attempt.slots.get(node, ())
    return any(gpu in gpus for gpu in held) if gpus else bool(held)


def _pardon(lab: Lab, crash: _Crash, message: str) -> None:
    record = lab.job(crash.attempt.job.id)
    job, attempt = record.job, record.attempts[crash.attempt.number - 1]
    if attempt.outcome is not Outcome.FAILED:
        return
    pardons.pardon(lab, record, attempt, crash.remains)
    record.details[attempt.number].message = message
    lab.note("failure put down to the node", job.id, attempt=attempt.number, cause=message)
