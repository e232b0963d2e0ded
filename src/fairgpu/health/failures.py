"""Telling a node that breaks jobs from jobs that break themselves. A node is blamed only if, within an hour:

- several users had different commands fail on it, with no job completing there since;
- none of those users had a job fail on another node;
- and some job did complete on another node.
"""

from collections import defaultdict
from collections.abc import Hashable

from fairgpu.health.faults import Fault
from fairgpu.units import HOUR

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
