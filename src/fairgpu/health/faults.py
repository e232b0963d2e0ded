"""Faults, which open repairs, and the rules for which XIDs and which failed jobs count as a node's fault.

Any thread may report a fault. The call never blocks and never raises, and the fault is kept until it is committed.
Report an event once: a repeat is harmless while the node is out of service, but later starts another repair.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from fairgpu.units import HOUR


@dataclass(frozen=True, slots=True)
class Fault:
    node: str
    source: str  # This is one word, such as "check", "xid", "gpu" or "memory".
    message: str
    fatal: bool = False  # Work on these GPUs cannot go on, so it is stopped at once.
    # These are indices, as in attempts' slots. Empty means all, which is right where the kubelet picks the devices.
    gpus: tuple[int, ...] = ()
    only_starts: bool = False  # Running work is unharmed, so even a fatal fault only keeps new work away.


ReportFault = Callable[[Fault], None]


@dataclass(frozen=True, slots=True)
class Xids:
    """Any other XID is taken to be the application's, as 13, 31, 43, 45, 68 and 94 are, or to be harmless."""

    fatal: frozenset[int] = frozenset({48, 62, 74, 79, 95, 119, 120, 140, 143})
    drain: frozenset[int] = frozenset({46, 64, 109, 110, 136, *range(144, 152), 155, 156, 158})


PERIOD = HOUR


class Failures:
    """Tells a node that breaks jobs from jobs that break themselves. A node is blamed only if, within an hour:

    - several users had different commands fail on it, with no job completing there since;
    - none of those users had a job fail on another node;
    - and some job did complete on another node.
    """

    def __init__(self, users: int) -> None:
        self._users = users  # So many users' jobs must fail. With 0, no node is ever blamed.
        # For each node, this has each user's last command that failed there.
        self._streaks: defaultdict[str, dict[str, Hashable]] = defaultdict(dict)
        # For each user, this has when a job last failed on each node.
        self._failed: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._completed: dict[str, int] = {}

    def completed(self, node: str, at: int) -> None:
        self._completed[node] = at
        self.forgive(node)

    def forgive(self, node: str) -> None:
        self._streaks.pop(node, None)

    def failed(self, node: str, at: int, user: str, command: Hashable) -> Fault | None:
        self._failed[user][node], self._streaks[node][user] = at, command
        witnesses = {
            command: user for user, command in self._streaks[node].items() if _since(self._failed[user], at) == {node}
        }
        if not 0 < self._users <= len(witnesses) or not _since(self._completed, at) - {node}:
            return None
        return Fault(node, "jobs", f"different jobs of {', '.join(sorted(witnesses.values()))} failed here in a row")


def _since(times: dict[str, int], now: int) -> set[str]:
    return {node for node, at in times.items() if at > now - PERIOD}
