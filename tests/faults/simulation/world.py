"""True time, chance, and the record of what happened. Times are milliseconds."""

from collections import Counter
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count
from random import Random

from fairgpu.core.policy import Policy
from fairgpu.units import MINUTE, SECOND

POLICY = Policy(
    window=4 * MINUTE,
    max_min_runtime=MINUTE,
    preemption_margin=20 * SECOND,
    debug_runtime=10 * SECOND,
    max_grace=8 * SECOND,
    max_spare_grace=2 * SECOND,
)
MAX_UNSAVED = [0, *[15 * SECOND] * 4, *[70 * SECOND] * 2]  # Each seed has one. The last outlasts any contract.
STORM = 3 * MINUTE  # work arrives and faults happen for this long
DAWDLE = SECOND  # the longest that anything takes when it is not at fault
MOST_ACTIONS = 200_000  # Only a busy loop, in which time stands still, needs this many.

# The chance of each fault at each opportunity. A seed leaves some out, so that the others go deeper.
ODDS = {
    "crash between steps": 0.008,
    "crash while starting": 0.05,
    "crash while reading": 0.002,
    "crash before commit": 0.015,
    "crash after commit": 0.015,
    "crash after reply": 0.03,
    "crash before instructing": 0.015,
    "crash while instructing": 0.01,
    "freeze between steps": 0.003,
    "freeze while reading": 0.002,
    "freeze after commit": 0.005,  # one before it is a failure, since a successor ends the transaction
    "freeze before instructing": 0.005,
    "freeze while instructing": 0.01,
    "failure while reading": 0.002,
    "failure before commit": 0.025,
    "failure after commit": 0.025,
    "outage": 0.4,
    "lease outlives its term": 0.7,
    "reboot": 0.2,
    "date set forward": 0.08,
    "date set back": 0.08,
    "observation lost": 0.2,
    "observation late": 0.06,
    "observation repeated": 0.1,
    "slow start": 0.05,
    "slow stop": 0.1,
    "node dies": 0.05,
    "node is removed": 0.05,
    "node is cut off": 0.05,
    "GPU fault": 0.05,
    "executor paused": 0.05,
    "reply lost": 0.1,
    "request sent twice": 0.15,
}


class Broken(BaseException):
    """A check failed. It is no `Exception`, because the controller recovers from those."""


def require(holds, complaint):
    if not holds:
        raise Broken(complaint)


class World:
    def __init__(self, seed):
        self.dice = Random(seed)
        self.now = 0
        self.is_cluster = self.dice.random() < 0.75
        self.policy = replace(POLICY, max_unsaved=self.dice.choice(MAX_UNSAVED))
        self.story, self.tally = [], Counter()
        self._odds = {fault: odds * (self.dice.random() < 0.7) for fault, odds in ODDS.items()}
        self._agenda, self._order = [], count()
        self._delays = []

    @property
    def calm(self):
        return self.now >= STORM

    def after(self, delay, action, *arguments):
        heappush(self._agenda, (self.now + delay, next(self._order), action, arguments))

    def run_until(self, done):
        """An action may call this too, to let the world go on while it is stuck."""
        while not done():
            self.now, number, action, arguments = heappop(self._agenda)
            require(number < MOST_ACTIONS, "rest: the server steps again and again without sleeping")
            action(*arguments)

    def between(self, least, most):
        """Seconds in, milliseconds out."""
        return self.dice.randint(round(least * SECOND), round(most * SECOND))

    def strikes(self, fault, where=""):
        if self.calm or self.dice.random() >= self._odds[fault]:
            return False
        self.tally[fault] += 1
        self.say(f"FAULT: {fault} {where}")
        return True

    def saw(self, situation, happened=True):
        self.tally[situation] += bool(happened)

    def say(self, text):
        self.story.append(f"{self.now / SECOND:8.3f}  {text}")

    def delay(self, span, nodes=None):
        """A fault holds up the work on those nodes, or else everything, for that long from now."""
        self._delays.append((self.now, self.now + span, nodes))
        return span

    def delayed_since(self, time, nodes):
        """For how long any fault has held up those nodes."""
        total = 0
        for start, end, where in self._delays:
            if (where is None or not nodes.isdisjoint(where)) and (end := min(end, self.now)) > time:
                total, time = total + end - max(start, time), end
        return total
