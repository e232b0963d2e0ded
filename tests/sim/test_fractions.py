"""Fractions of a GPU in a simulation."""

from random import Random

import pytest

from fairgpu.figures.score import score
from fairgpu.sim.engine import Simulation
from fairgpu.sim.policies import POLICIES
from fairgpu.units import DAY, HOUR, MINUTE
from tests.support.audit import violations
from tests.support.recount import check_indexes
from tests.support.situations import job, many, scenario


def mixed(seed):
    rng, jobs = Random(seed), []
    for i in range(100):
        gpus = rng.choice([0.1, 0.25, 0.5, 0.5, 0.7, 1, 2, 8])
        contract = rng.choice([0, 15 * MINUTE, HOUR, 8 * HOUR])
        nodes, hours = rng.choice([1, 2]) if gpus == 8 else 1, rng.randint(1, 30)
        jobs.append(job(f"j{i}", rng.choice("ab"), gpus, contract, i * 10 * MINUTE, hours * HOUR, nodes, f"u{i % 5}"))
    return scenario(2, jobs, 2 * DAY)


@pytest.mark.parametrize("seed", range(2))
def test_reservations_are_kept_among_sharers(seed):
    played, since, seen = mixed(seed), {}, set()

    def watch(simulation):
        scheduler = simulation.scheduler
        reserved = [reservation.job for reservation in scheduler.pools["h100"].reservations]
        for waiting in list(since):
            assert scheduler.now <= since[waiting] + 8 * HOUR + 2 * played.stop_time
            if waiting not in reserved:
                assert waiting.attempt, "it lost its reservation without starting"
                del since[waiting]
        for waiting in reserved:
            since.setdefault(waiting, scheduler.now)
            seen.add(min(waiting.request.size, 1) == 1)

    simulation = Simulation(played)
    assert list(violations(played, simulation.run(watch))) == []
    assert seen == {True, False}
    simulation.scheduler.plan()
    check_indexes(simulation.scheduler)


@pytest.mark.parametrize("policy", POLICIES)
def test_only_fairgpu_shares_and_every_policy_is_scored_by_the_fraction(policy):
    played = scenario(1, many(40, "j", "a", 0.25, HOUR), HOUR, {"a": {"share": 1}})
    history = Simulation(played, POLICIES[policy].planner).run()
    assert list(violations(played, history)) == []
    assert score(history)["occupancy"] == pytest.approx(1 if policy == "fairgpu" else 0.25, abs=0.01)
