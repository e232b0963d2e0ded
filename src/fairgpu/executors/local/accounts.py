"""How long an attempt waits for an account that cannot be looked up, as during an outage of LDAP."""

import time

PATIENCE = 300.0  # seconds


class MissingAccounts:
    """The time counts for each user, so that a deleted account's jobs do not each hold GPUs for that long."""

    def __init__(self) -> None:
        self._misses: dict[str, tuple[float, float]] = {}  # the times of the first and the latest

    def is_worth_waiting_for(self, user: str) -> bool:
        """Call it after each lookup that failed."""
        now = time.monotonic()
        first, latest = self._misses.get(user, (now, now))
        if now - latest > PATIENCE:  # that was an earlier outage
            first = now
        self._misses[user] = first, now
        return now - first < PATIENCE

    def found(self, user: str) -> None:
        self._misses.pop(user, None)
