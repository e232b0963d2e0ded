"""One budget tries a random mix of every job option against a rival that plays straight.

To search for longer: python -m tests.sim.gaming FIRST_SEED LAST_SEED
"""

import sys
from dataclasses import dataclass, replace
from functools import cache, partial
from random import Random
from typing import NamedTuple

from fairgpu.core.model import Change
from fairgpu.sim.engine import Simulation
from fairgpu.spec import Resources
from fairgpu.units import AT_NOTICE, DAY, HOUR, MINUTE, SECOND, to_centigpus
from tests.support.situations import ENDLESS, STOP, job, scenario

NODES, CPUS, MEMORY = 2, 64_000, 512
UNTIL = 21 * DAY
SHARES = {"gamer": 25, "rival": 75}


@dataclass(frozen=True)
class Tactic:
    """A kind of job, of which its owner always has `live` queued or running."""

    budget: str
    gpus: float
    live: int = 4
    nodes: int = 1
    min_runtime: int = 2 * HOUR
    duration: int = 5 * HOUR
    cpus: float | None = None  # These two are parts of a node. None asks for as much as goes with its GPUs.
    memory: float | None = None
    grace: int = STOP  # It uses all of it.
    saves: int | None = AT_NOTICE  # This is what it does.
    says: str = "the truth"  # It may also say "nothing", or claim "notice" and take that back once it runs.
    timeout: int | None = None
    priority: int = 0
    requeue: bool = True
    users: int = 1
    withdraws: str | None = None  # It will "cancel" or "hold" when room has been made for it.


RIVAL = [Tactic("rival", gpus, live) for gpus, live in ((1, 8), (4, 2), (8, 2))]
HONEST = [Tactic("gamer", gpus, live=2) for gpus in (1, 4, 8)]


def random_tactics(seed):
    random = Random(seed)
    pick = random.choice

    def one():
        gpus, min_runtime = pick([0, 0.01, 0.5, 0.99, 1, 1, 4, 8, 8, 8]), pick([0, SECOND, 15 * MINUTE, HOUR, 8 * HOUR])
        return Tactic(
            "gamer",
            gpus,
            live=pick([1, 4, 12]),
            nodes=pick([1, 1, NODES]) if gpus >= 1 else 1,
            min_runtime=min_runtime,
            duration=pick([10 * MINUTE, HOUR, 12 * HOUR, 60 * HOUR, ENDLESS]),
            cpus=pick([None, None, 0, 1]),
            memory=pick([None, None, 0, 1]),
            grace=pick([0, STOP, 10 * MINUTE]),
            saves=pick([AT_NOTICE, AT_NOTICE, HOUR, DAY, None]),
            says=pick(["the truth", "nothing", "notice"]),
            timeout=pick([None, None, max(min_runtime, HOUR)]),
            priority=pick([0, 5, -5]),
            requeue=pick([True, True, False]),
            users=pick([1, 6]),
            withdraws=pick([None, None, None, "cancel", "hold"]),
        )

    return [one() for _ in range(random.randint(1, 3))] + pick([[], HONEST])


class Game(Simulation):
    """The simulator, with the options that scenarios lack, and with owners who react."""

    def __init__(self, tactics):
        super().__init__(replace(scenario(NODES, [], UNTIL, SHARES), jobs=[]))
        for node in self.scenario.nodes:
            self.scheduler.set_node(node.name, node.pool, Resources(node.gpus, CPUS, MEMORY))
        self._tactics, self._durations = {}, Random(0)
        for tactic in tactics:
            for _ in range(tactic.live):
                self._add(tactic)

    def _add(self, tactic):
        jobs, duration = self.scenario.jobs, round(tactic.duration * self._durations.uniform(0.8, 1.2))
        user, now = f"{tactic.budget}{len(jobs) % tactic.users}", self.scheduler.now
        new = job(len(jobs), tactic.budget, tactic.gpus, tactic.min_runtime, now, duration, tactic.nodes, user)
        self._tactics[new.id] = tactic
        jobs.append(replace(new, saves=tactic.saves))

    def _request(self, job):
        tactic = self._tactics[job.id]
        cpus, memory = (tactic.gpus / 8 if part is None else part for part in (tactic.cpus, tactic.memory))
        return replace(
            super()._request(job),
            each=Resources.of(to_centigpus(job.gpus), round(cpus * CPUS), round(memory * MEMORY)),
            saves=tactic.saves if tactic.says == "the truth" else None,
            **{option: getattr(tactic, option) for option in ("grace", "timeout", "priority", "requeue")},
        )

    def _stop_time(self, attempt):
        return self.scenario.policy.grace(attempt.job.request.grace, attempt.min_runtime > 0)

    def _save(self, attempt, span):
        if self._tactics[attempt.job.id].says == "the truth":
            super()._save(attempt, span)

    def _act(self, event):
        super()._act(event)
        change, job, attempt = event
        tactic, now = self._tactics[job.id], self.scheduler.now
        if change is Change.FINISHED:
            self._at(now + SECOND, partial(self._add, tactic))
        elif change is Change.HELD:
            self._at(now + SECOND, partial(self.scheduler.hold, job, False))
        elif change is Change.START and tactic.says == "notice":
            self.scheduler.saves_at_notice(attempt)
            self._at(now + attempt.min_runtime // 2, partial(self._take_back, attempt))
        elif change is Change.RESERVED and tactic.withdraws and job.reservation:
            self._at(max(job.reservation.due - SECOND, now + 1), partial(self._withdraw, job, tactic.withdraws))

    def _take_back(self, attempt):
        if attempt.end is None:
            self.scheduler.saves_at_notice(attempt, False)

    def _withdraw(self, job, how):
        if job.reservation and how == "cancel":
            self.scheduler.cancel(job)
        elif job.reservation:
            self.scheduler.hold(job, True)
            self._at(self.scheduler.now + MINUTE, partial(self.scheduler.hold, job, False))


class Payoff(NamedTuple):
    """Parts of the pool's time."""

    funded: float  # The gamer held this much, with a contract.
    spare: float
    rival: float  # The rival did this much useful work.


def play(tactics):
    history = Game([*RIVAL, *tactics]).run()
    totals = dict.fromkeys(Payoff._fields, 0.0)
    for record in history.jobs:
        for attempt in record.attempts:
            if record.budget == "rival":
                totals["rival"] += record.size * (attempt.work_to - attempt.work_from)
            else:
                totals["funded" if record.funded else "spare"] += record.size * (attempt.end - attempt.start)
    return Payoff(**{key: total / (8 * NODES * UNTIL) for key, total in totals.items()})


@cache
def honest():
    return play(HONEST)


if __name__ == "__main__":
    print("honest", *(f"{part:.3f}" for part in honest()))
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        print(seed, *(f"{part:.3f}" for part in play(random_tactics(seed))), flush=True)
