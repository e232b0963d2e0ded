"""Signs of a sick node that often pass by themselves, and so count only once they have lasted for `patience`:
a node condition, GPUs that went missing, and an attempt that outlives its grace.
"""

from collections.abc import Iterable, Iterator

from fairgpu.controller.lab import Lab
from fairgpu.core.model import Attempt, Change, Event, NodeState
from fairgpu.executors.base import NodeGone, NodeSeen, Observation
from fairgpu.health import repairs
from fairgpu.health.faults import Fault
from fairgpu.health.settings import Settings
from fairgpu.units import count


class Symptoms:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._seen: dict[str, NodeSeen] = {}
        self._most_gpus: dict[str, int] = {}
        self._suspects: dict[str, int | None] = {}  # when each has had its time; None before the first look
        self._stopping: dict[Attempt, int] = {}  # likewise
        self._lab: Lab | None = None

    def observe(self, observations: Iterable[Observation]) -> None:
        for seen in observations:
            if isinstance(seen, NodeSeen):
                self._seen[seen.name] = seen
                self._most_gpus[seen.name] = max(self.gpus(seen.name), len(seen.gpus))
                self._suspects.setdefault(seen.name)
            elif isinstance(seen, NodeGone):
                for books in (self._seen, self._most_gpus, self._suspects):
                    books.pop(seen.name, None)

    def follow(self, lab: Lab, events: Iterable[Event]) -> None:
        for change, _, attempt in events:
            if attempt and change is Change.STOP:
                self._stopping[attempt] = self._due(lab, attempt)

    def accept(self, node: str) -> None:
        """A person has seen to the node, so the GPUs that it has now are the right number."""
        if node in self._seen:
            self._most_gpus[node], self._suspects[node] = len(self._seen[node].gpus), None

    def faults(self, lab: Lab) -> Iterator[Fault]:
        now, paused = lab.scheduler.now, lab.scheduler.paused is not None
        if lab is not self._lab or paused:  # we may not have heard yet of those that ended
            self._lab = None if paused else lab
            live = (attempt for node in lab.scheduler.nodes.values() for attempt in node.attempts)
            self._stopping = {attempt: self._due(lab, attempt) for attempt in live if attempt.notice is not None}
        self._stopping = {attempt: due for attempt, due in self._stopping.items() if attempt.end is None}
        for attempt in self.stuck(lab):
            name, *others = attempt.slots
            if not others and lab.nodes[name].state is not NodeState.DOWN:  # a gang does not show which node it is
                yield Fault(name, "stuck", f"job {attempt.job.id} will not die")
        for name in list(self._suspects):
            if paused or repairs.in_hand(lab, name):
                self._suspects[name] = None
                if not paused:
                    self.accept(name)
            elif (complaint := self.complaint(lab, name)) is None:
                del self._suspects[name]
            elif (due := self._suspects[name]) is None:
                self._suspects[name] = now + self._settings.patience
            elif due <= now:
                yield Fault(name, "node", complaint)

    def deadlines(self) -> Iterable[int | None]:
        return *self._suspects.values(), *self._stopping.values()

    def stuck(self, lab: Lab) -> list[Attempt]:
        return [attempt for attempt, due in self._stopping.items() if due <= lab.scheduler.now]

    def gpus(self, node: str) -> int:
        return self._most_gpus.get(node, 0)

    def complaint(self, lab: Lab, node: str) -> str | None:
        """What is wrong with the node now, however briefly."""
        if (seen := self._seen.get(node)) is None:
            return "the node has gone"
        if conditions := [condition for condition in seen.conditions if condition in self._settings.conditions]:
            return f"node condition {', '.join(conditions)}"
        expected = max(self.gpus(node), repair.gpus if (repair := lab.repairs.get(node)) else 0)
        if (missing := expected - len(seen.gpus) + seen.unhealthy_gpus) > 0 and seen.down is None:
            return f"{missing} of its {count(expected, 'GPU')} dropped out"
        return None

    def _due(self, lab: Lab, attempt: Attempt) -> int:
        grace = lab.scheduler.policy.grace(attempt.job.request.grace, attempt.min_runtime > 0)
        return max((attempt.notice or 0) + grace, lab.scheduler.now) + self._settings.patience
