"""Tell a node that cannot start containers from a job whose container no node could start.

Some messages name the culprit. For the rest, a node rests for a minute, so that the job tries another. It is called
sick only if it then fails again, while pods of the same kind start on other nodes.
"""

import re
import time
from collections.abc import Hashable
from dataclasses import dataclass, field

from fairgpu.executors.base import Launch, NodeSick

REST = 60.0
LONGEST_REST = 900.0
RESTS_ON_SUSPICION = 3  # With no sign that the pod can start anywhere, it keeps a node idle only this often.
KINDS_KEPT = 1000

_OF_THE_JOB = re.compile(
    r"""exec:? \\*"?/bin/sh|exec format error|argument list too long|chdir to cwd|invalid environment variable"""
    r"|unable to find (user|group)|no (users|groups) found|no matching entries in|OOM-killed|memory limit"
    r"|requirement error|file creation failed|unsupported capabilities|unknown driver capability"
)
_OF_THE_NODE = re.compile(
    r"nvidia-container-cli[.\w]*: ((initialization|detection|driver) error|device error: GPU-)"
    r"|nvml error|initialize NVML|unresolvable CDI devices \S+=GPU-|GetPreferredAllocation rpc failed"
    r"|nvidia-container-[-.\w]+\W+(no such file|executable file not found)"
)


def is_the_jobs(message: str) -> bool:
    return bool(_OF_THE_JOB.search(message))


def is_the_nodes(message: str) -> bool:
    """A message that quotes the image's own settings could say anything, so the job's causes count first."""
    return not is_the_jobs(message) and bool(_OF_THE_NODE.search(message))


def kind_of(launch: Launch) -> Hashable:
    """Pods of one kind should start alike on any node."""
    return launch.user, launch.payload.image, launch.payload.secrets, launch.request.each


@dataclass(slots=True)
class _Starts:
    """How the last start of one kind of pod went on each node."""

    good: set[str] = field(default_factory=set)
    failures: dict[str, int] = field(default_factory=dict)  # So many came in a row, with a rest between them.

    @property
    def mostly_work(self) -> bool:
        return len(self.good) >= len(self.failures)

    def points_at(self, node: str) -> bool:
        return node in self.failures and (
            self.mostly_work or (len(self.failures) == 1 and self.failures[node] <= RESTS_ON_SUSPICION)
        )


class Suspects:
    def __init__(self) -> None:
        self._kinds: dict[Hashable, _Starts] = {}  # The kind that was used last comes last.
        self._rests: dict[str, tuple[float, _Starts, str]] = {}  # Each has its end, its evidence and its cause.
        self._accused: dict[str, str] = {}  # Each user's own images have been believed about this node.

    def started(self, node: str, kind: Hashable) -> None:
        starts = self._of(kind)
        starts.good.add(node)
        starts.failures.pop(node, None)

    def failed(self, node: str, kind: Hashable, why: str, image_of: str | None = None) -> NodeSick | None:
        """Note a failure that is not plainly the job's, and return what health should hear of it.

        An image that a user chose could put any words in the message. So unless it starts elsewhere, it is believed
        about only one node.
        """
        starts = self._of(kind)
        is_certain = is_the_nodes(why) and (
            image_of is None or bool(starts.good - {node}) or self._accused.setdefault(image_of, node) == node
        )
        sick = NodeSick(node, f"it cannot start containers: {why}", is_certain)
        if is_certain:
            return sick
        was_resting = self.why_resting(node)
        starts.good.discard(node)
        failures = starts.failures[node] = starts.failures.get(node, 0) + (not was_resting) or 1
        if was_resting or not starts.points_at(node):
            return None
        rest = min(REST * failures, LONGEST_REST) if starts.mostly_work else REST
        self._rests[node] = time.monotonic() + rest, starts, why
        return sick if starts.mostly_work and failures > 1 else None

    def why_resting(self, node: str) -> str | None:
        if node in self._rests:
            until, starts, why = self._rests[node]
            if time.monotonic() < until and starts.points_at(node):
                return f"it rests for a few minutes at most, since a container could not start: {why}"
            del self._rests[node]
        return None

    def _of(self, kind: Hashable) -> _Starts:
        starts = self._kinds[kind] = self._kinds.pop(kind, _Starts())
        if len(self._kinds) > KINDS_KEPT:
            del self._kinds[next(iter(self._kinds))]
        return starts
