"""Signs of a sick node that often pass by themselves, and so count only once they have lasted for `patience`:
a node condition, GPUs that went missing, and an attempt that outlives its grace.
"""

from collections.abc import Iterable, Iterator

from fairgpu.core.model import Attempt, Change, Event, NodeState, Phase
from fairgpu.core.view import SchedulerView
from fairgpu.executors.base import NodeGone, NodeSeen, Observation
from fairgpu.health.faults import Fault
from fairgpu.health.repairs import Repairs
from fairgpu.health.settings import Settings
from fairgpu.units import count


class Symptoms:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._seen: dict[str, NodeSeen] = {}
        self._most_gpus: dict[str, int] = {}
        # A suspect node's symptom becomes a fault at this time, which is None until the node has been looked at.
        self._suspects: dict[str, int | None] = {}
        self._stopping: dict[Attempt, int] = {}  # A stopping attempt counts as stuck at this time.
        self._scheduler: SchedulerView | None = None  # A new one means that memory was loaded again.

    def observe(self, observations: Iterable[Observation]) -> None:
        for seen in observations:
            if isinstance(seen, NodeSeen):
                # Slicing or sharing a node's GPUs changes their number, and moves it to another pool or out of use.
                if self._seen.get(seen.name, seen).pool != seen.pool or (seen.cordon and not seen.gpus):
                    self._most_gpus.pop(seen.name, None)
                self._seen[seen.name] = seen
                self._most_gpus[seen.name] = max(self.gpus(seen.name), len(seen.gpus))
                self._suspects.setdefault(seen.name)
            elif isinstance(seen, NodeGone):
                for books in (self._seen, self._most_gpus, self._suspects):
                    books.pop(seen.name, None)

    def follow(self, scheduler: SchedulerView, events: Iterable[Event]) -> None:
        for change, _, attempt in events:
            if attempt and change is Change.STOP:
                self._stopping[attempt] = self._due(scheduler, attempt)

    def accept(self, node: str) -> None:
        """Take the node's present number of GPUs as the right one, since a person has seen to it."""
        if node in self._seen:
            self._most_gpus[node], self._suspects[node] = len(self._seen[node].gpus), None

    def faults(self, repairs: Repairs) -> Iterator[Fault]:
        now, paused = repairs.scheduler.now, repairs.scheduler.paused is not None
        # The executor may not yet have reported the attempts that ended, so the wait starts again.
        if repairs.scheduler is not self._scheduler or paused:
            self._scheduler = None if paused else repairs.scheduler
            live = (attempt for node in repairs.scheduler.nodes.values() for attempt in node.attempts)
            self._stopping = {attempt: self._due(repairs.scheduler, attempt) for attempt in live if not attempt.staying}
        self._stopping = {attempt: due for attempt, due in self._stopping.items() if attempt.phase is not Phase.ENDED}
        for attempt in self.stuck(now):
            name, *others = attempt.slots
            # A stuck gang does not show which of its nodes is at fault.
            if not others and repairs.nodes[name].state is not NodeState.DOWN:
                yield Fault(name, "stuck", f"job {attempt.job.id} will not die")
        for name in list(self._suspects):
            if paused or repairs.is_attended(name):
                self._suspects[name] = None
                if not paused:
                    self.accept(name)
            elif (symptom := self.symptom(repairs, name)) is None:
                del self._suspects[name]
            elif (due := self._suspects[name]) is None:
                self._suspects[name] = now + self._settings.patience
            elif due <= now:
                yield Fault(name, "node", symptom)

    def deadlines(self) -> Iterable[int | None]:
        return *self._suspects.values(), *self._stopping.values()

    def stuck(self, now: int) -> list[Attempt]:
        return [attempt for attempt, due in self._stopping.items() if due <= now]

    def gpus(self, node: str) -> int:
        return self._most_gpus.get(node, 0)

    def symptom(self, repairs: Repairs, node: str) -> str | None:
        """What is wrong with the node now, even if it has not lasted long enough to count."""
        if (seen := self._seen.get(node)) is None:
            return "the node has gone"
        if conditions := [condition for condition in seen.conditions if condition in self._settings.conditions]:
            return f"node condition {', '.join(conditions)}"
        expected = max(self.gpus(node), repair.gpus if (repair := repairs.get(node)) else 0)
        if (missing := expected - len(seen.gpus) + seen.unhealthy_gpus) > 0 and seen.down is None:
            return f"{missing} of its {count(expected, 'GPU')} dropped out"
        return None

    def _due(self, scheduler: SchedulerView, attempt: Attempt) -> int:
        grace = scheduler.policy.grace(attempt.job.request.grace, attempt.min_runtime > 0)
        return max((attempt.notice or 0) + grace, scheduler.now) + self._settings.patience
