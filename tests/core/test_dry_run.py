"""A dry run tells what a submission would do, and changes nothing."""

from collections import deque
from enum import Enum

import pytest

from fairgpu.core.books.accounts import Meter
from fairgpu.core.explaining.alternatives import alternatives
from fairgpu.core.explaining.dry_run import prospect
from fairgpu.core.explaining.forecast import Forecast
from fairgpu.core.model import Job, State
from fairgpu.units import HOUR, MINUTE
from tests.support.core import Cluster, request

REQUESTS = {
    "free GPUs": request("a", 1, HOUR, user="newcomer"),
    "a victim": request("a", 4, HOUR, user="newcomer"),
    "the debug lane": request("b", 2, 5 * MINUTE, user="newcomer"),
    "a reservation": request("a", 8, HOUR, nodes=2, user="newcomer"),
    "the end of a line": request("b", 8, HOUR),
    "a line of its own": request("b", 8, 2 * HOUR, user="newcomer", cpus=60),
    "spare work": request("a", 8, 0, user="newcomer"),
}


@pytest.fixture
def busy():
    c = Cluster(2)
    for gpus, min_runtime in (8, 8 * HOUR), (4, 8 * HOUR), (3, 0), (8, HOUR), (8, HOUR), (8, HOUR):
        c.submit("b", gpus, min_runtime)
    c.wait(HOUR)
    return c


def portrait(thing, now, seen):
    """Everything that can be reached from the thing, in order. A meter may tidy itself as it is read."""
    if isinstance(thing, str | int | float | Enum | None) or callable(thing):
        return thing
    if isinstance(thing, Meter):
        return thing.level, thing.total(now)
    if isinstance(thing, dict):
        return [(portrait(key, now, seen), portrait(value, now, seen)) for key, value in thing.items()]
    if isinstance(thing, list | tuple | set | frozenset | deque):
        return [portrait(each, now, seen) for each in thing]
    if id(thing) in seen:
        return id(thing)
    seen.add(id(thing))
    names = getattr(thing, "__slots__", None) or getattr(thing, "__dict__", ())
    return {name: portrait(getattr(thing, name), now, seen) for name in names}


@pytest.mark.parametrize("asked", REQUESTS.values(), ids=REQUESTS)
def test_asking_leaves_the_scheduler_as_it_was(busy, asked):
    scheduler, job = busy.scheduler, Job(99, asked, busy.now, busy.now)
    scheduler.check(asked)
    before = portrait((scheduler, job), busy.now, set())
    prospect(scheduler, job)
    alternatives(scheduler.pools["h100"], scheduler.planners["h100"].headroom, busy.now, job, ["a", "b"])
    assert portrait((scheduler, job), busy.now, set()) == before
    scheduler.pools["h100"].ledger.open_account(request("a", 1, HOUR, user="other"), True)
    assert portrait((scheduler, job), busy.now, set()) != before  # The portrait notices even an empty account.


@pytest.mark.parametrize("asked", REQUESTS.values(), ids=REQUESTS)
def test_the_answer_is_what_a_submission_then_gets(busy, asked):
    told = prospect(busy.scheduler, Job(99, asked, busy.now, busy.now))
    job = busy.jobs[busy.enqueue(asked)]
    busy.settle()
    assert told.funded == job.funded
    if job.state is State.RUNNING:
        assert (told.start, told.reason) == (busy.now, None)
    elif job.reservation:
        assert told.start == job.reservation.due
        assert ("would be stopped" if job.reservation.cleared else "would reserve") in told.reason
    else:
        assert told.reason == busy.reason(job.id).sentence
        assert told.start == Forecast(busy.scheduler.pools["h100"], busy.now).start(job).at
