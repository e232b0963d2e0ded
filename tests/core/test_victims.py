"""Nobody is stopped for nothing: random full clusters, against brute force."""

from random import Random

import pytest

from fairgpu.core.model import State
from fairgpu.units import HOUR
from tests.support.core import Cluster


def fits(c, request, staying):
    """Whether the job would fit beside only these attempts."""
    suitable = 0
    for name, node in c.scheduler.nodes.items():
        needs = [request.each, *(attempt.job.request.each for attempt in staying if name in attempt.slots)]
        suitable += all(sum(need[kind] for need in needs) <= node.capacity[kind] for kind in range(3))
    return suitable >= request.nodes


def submit_any(c, random, budget, min_runtime):
    nodes = random.choice([1, 1, random.randint(1, len(c.scheduler.nodes))])
    gpus, cpus = random.choice([1, 1, 2, 3, 4, 8]), random.choice([0, 0, 8, 40])
    return c.submit(budget, gpus, min_runtime, nodes=nodes, cpus=cpus)


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in range(0, 600, 100)], ids=str)
def test_victims_are_enough_none_is_needless_and_spare_work_goes_first(seeds):
    for seed in seeds:
        random = Random(seed)
        c = Cluster(random.randint(1, 5), {"a": 10**6, "b": 1})
        for min_runtime in sorted(random.choices([0, 0, HOUR, HOUR, 8 * HOUR], k=14), reverse=True):
            if c.state(id := submit_any(c, random, "b", min_runtime)) is State.QUEUED:
                c.cancel(id)
        c.wait(4 * HOUR)
        running = {job.attempt for job in c.jobs.values() if job.state is State.RUNNING}
        if any(job.state is State.STOPPING for job in c.jobs.values()):
            continue
        job = c.jobs[submit_any(c, random, "a", HOUR)]
        victims = {attempt for attempt in running if attempt.notice is not None}
        staying, protected = running - victims, {attempt for attempt in running if attempt.min_runtime > HOUR}

        assert all(victim.displaced_by == job.id for victim in victims), seed
        assert fits(c, job.request, staying) == fits(c, job.request, protected), seed
        assert not victims or fits(c, job.request, staying), seed
        assert not any(fits(c, job.request, staying | {victim}) for victim in victims), seed
        if fits(c, job.request, {attempt for attempt in running if attempt.min_runtime}):
            assert not any(victim.min_runtime for victim in victims), seed
