"""Stand-ins and holds at random, among gangs, drains, limits, the debug lane and changing shares."""

import os
import random
from contextlib import suppress
from dataclasses import replace

import pytest

from fairgpu.core.model import NodeState
from fairgpu.errors import BadInput
from fairgpu.spec import Resources
from fairgpu.units import HOUR, MINUTE
from tests.support.core import Cluster, request
from tests.support.recount import check_indexes
from tests.support.situations import tree

POOLS = "pqr"
CONTRACTS = [0, 10 * MINUTE, HOUR, 4 * HOUR]


def budgets(dice):
    def one():
        limit = dice.choice([{}, {}, {"max_gpus": 16}, {"max_gpu_hours": 30}])
        return {"share": dice.randint(1, 3), "pool_shares": {dice.choice(POOLS): dice.randrange(2)}, **limit}

    return {name: one() for name in "abc"}


def act(c, dice):
    scheduler = c.scheduler
    job = dice.choice(list(scheduler.jobs.values()) or [None])
    live = [each.attempt for each in scheduler.jobs.values() if each.attempt]
    match dice.randrange(16):
        case 0 | 1 | 2 | 3 | 4:
            pools = tuple(dice.sample(POOLS, dice.randint(1, 3)))
            shape = dice.choice("abc"), dice.choice([1, 4, 8]), dice.choice(CONTRACTS), dice.choice([1, 1, 2])
            c.enqueue(request(*shape, pool=pools[0], pools=pools if pools[1:] else (), priority=dice.randrange(2)))
        case 5 | 6 | 7 | 8 | 9 if live:
            scheduler.ended(dice.choice([attempt for attempt in live if attempt.notice] or live), 0)
        case 10 if job:
            scheduler.hold(job, not job.held)
        case 11 if job and not job.attempt:
            changes = [{"priority": dice.randrange(3)}, {"budget": "c"}, {"min_runtime": dice.choice(CONTRACTS)}]
            scheduler.update(job, replace(job.request, **dice.choice(changes)))
        case 12:
            c.set_node(dice.choice(list(scheduler.nodes)), dice.choice([NodeState.READY] * 3 + [NodeState.DRAINING]))
        case 13 if dice.random() < 0.3:
            scheduler.set_budgets(tree(budgets(dice)))
        case 14 if job:
            scheduler.cancel(job)


def ledgers(c):
    accounts = [pool.ledger.budget(name) for pool in c.scheduler.pools.values() for name in "abc"]
    return [(account.used.total(c.now), account.wanted.total(c.now)) for account in accounts]


@pytest.mark.parametrize("seed", range(int(os.environ.get("FAIRGPU_TEST_EXAMPLES", "3"))))
def test_the_books_agree_and_a_job_waits_once_in_each_pool(seed):
    dice = random.Random(seed)
    c = Cluster(0, budgets(dice))
    for name in (pool + number for pool in POOLS for number in "01"):
        c.set_node(name, capacity=Resources(8), pool=name[0])
    for step in range(200):
        with suppress(BadInput):
            act(c, dice)
        c.settle()
        c.wait(dice.choice([0, 0, MINUTE, 10 * MINUTE]))
        if step % 40 == 39:
            before = ledgers(c)
            c.restart()
            assert ledgers(c) == before
            c.settle()
        check_indexes(c.scheduler)
        for job in c.scheduler.jobs.values():
            places = [each.request.pool for each in (job, *c.scheduler.waiting.proxies.of(job))]
            assert job.ineligible == (job.held and not job.attempt)
            if job.attempt or job.ineligible or (job.reservation and job.reservation.cleared):
                assert len(places) == 1
            else:
                accepted = job.request.pools or [job.request.pool]
                funded = [name for name in accepted if c.scheduler.pools[name].ledger.can_fund(job.request)]
                assert sorted(places) == sorted(funded or accepted) and job.funded == bool(funded)
