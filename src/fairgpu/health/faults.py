"""What a source of health signals says, and which XIDs are the node's fault.

A source may report a fault from any thread. The call never blocks and never raises, and the fault is kept until it is
committed. Report an event once: a repeat is harmless while the node is out of service, but then starts another repair.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from fairgpu.units import HOUR


@dataclass(frozen=True, slots=True)
class Fault:
    node: str
    source: str  # one word: "check", "xid", "gpu", "memory", ...
    message: str  # for people
    fatal: bool = False  # work on these GPUs cannot go on, so it is stopped at once
    gpus: tuple[int, ...] = ()  # as in attempts' slots. Empty means all: use that where the kubelet picks the devices


ReportFault = Callable[[Fault], None]


@dataclass(frozen=True, slots=True)
class Xids:
    """Any other XID is taken to be the application's, as 13, 31, 43, 45, 68 and 94 are, or to be harmless."""

    fatal: frozenset[int] = frozenset({48, 62, 74, 79, 95, 119, 120, 140, 143})
    drain: frozenset[int] = frozenset({46, 64, 109, 110, 136, *range(144, 152), 155, 156, 158})


PERIOD = HOUR


class Failures:
    def __init__(self, users: int) -> None:
        self._users = users  # 0: blame no node
        self._streaks: defaultdict[str, dict[str, Hashable]] = defaultdict(dict)  # each user's last command, by node
        self._failed: defaultdict[str, dict[str, int]] = defaultdict(dict)  # when, by user and node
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
