from contextlib import closing

import pytest

from fairgpu.store.activity import Sum
from fairgpu.store.records import Writes
from fairgpu.store.store import ClockMark, Store
from fairgpu.telemetry.tables import ActivityWrites, Charge, by_budget, statements
from fairgpu.units import HOUR, MINUTE

T = 500_000 * HOUR


@pytest.fixture
def store(empty_database):
    with closing(Store(*empty_database)) as store:
        yield store


def test_sums_add_up_by_budget_are_cut_at_the_ends_of_a_period_and_expire(store):
    def commit(*charges, **more):
        writes = Writes()
        writes.add(statements(ActivityWrites(charges=list(charges), **more)))
        store.commit(writes, ClockMark())

    def charge(budget, since, until, **sums):
        return Charge("h100", budget, T + since * MINUTE, T + until * MINUTE, sums)

    def used(since, until):
        with store.reading() as db:
            return by_budget(db, since, until)

    commit(charge("a", 0, 10, busy=Sum(5, 10)), charge("a", 0, 10, busy=Sum(1, 10), idle=Sum(0, 10)))
    commit(charge("a", 10, 40, busy=Sum(30, 60)), charge("b", 55, 75, busy=Sum(8, 20)))
    assert used(0, T + 9 * HOUR) == {
        ("h100", "a"): {"busy": (36, 80), "idle": (0, 10)},
        ("h100", "b"): {"busy": (8, 20)},
    }
    assert used(T + 20 * MINUTE, T + HOUR) == {
        ("h100", "a"): {"busy": (18, 40)},
        ("h100", "b"): {"busy": (2, 5)},
    }
    commit(expire_before=T + HOUR)
    assert used(0, T + 9 * HOUR) == {("h100", "b"): {"busy": (8, 20)}}
