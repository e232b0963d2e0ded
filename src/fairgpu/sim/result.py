"""All that is kept of one policy's run. It is small, so that only one history is in memory at a time."""

from collections import Counter
from dataclasses import dataclass

from fairgpu.figures.history import History
from fairgpu.figures.score import Score, SizeGroup, score, waits_by_size
from fairgpu.figures.stops import Stops, stops
from fairgpu.figures.timeline import Timeline
from fairgpu.sim.scenario import Scenario
from fairgpu.sim.violations import violations

VIOLATIONS_KEPT = 10


@dataclass(frozen=True, slots=True)
class Result:
    policy: str
    score: Score
    violations: int
    first_violations: list[str]
    timeline: Timeline
    waits: dict[str, SizeGroup]
    stops: Stops
    tags: dict[str, int]  # This counts the period's jobs by tag, with the most common tag first.

    def summary(self) -> dict[str, object]:
        return {
            "policy": self.policy,
            **self.score,
            "gpu_hours_lost": self.stops.total.lost,
            "violations": self.violations,
            "first_violations": self.first_violations,
        }


def assess(policy: str, scenario: Scenario, history: History) -> Result:
    broken = violations(scenario, history)
    tags = Counter(job.tag or "untagged" for job in history.jobs if job.submit >= history.since)
    return Result(
        policy,
        score(history),
        len(broken),
        broken[:VIOLATIONS_KEPT],
        Timeline(history),
        waits_by_size(history),
        stops(history),
        dict(tags.most_common()),
    )
