"""What the planner keeps or skips in order to be quick changes no schedule."""

from dataclasses import replace
from itertools import count
from random import Random

import pytest

from fairgpu.core.books.queue import Queue
from fairgpu.core.node import Node
from fairgpu.core.planning import search
from fairgpu.core.planning.estimates import Estimates
from fairgpu.core.planning.search import Search
from fairgpu.units import AT_NOTICE, DAY, HOUR
from tests.support.situations import BRANCHES, busy_days, simulate


@pytest.mark.parametrize("habits", [[AT_NOTICE], [AT_NOTICE, HOUR, None]], ids=["notice", "mixed"])
def test_the_schedule_is_the_same_with_a_search_for_every_line_and_nothing_kept_of_nodes(habits, monkeypatch):
    random = Random(2)
    jobs = [replace(job, submit=job.submit // 8, saves=random.choice(habits)) for job in busy_days(random, 8)]
    monkeypatch.setattr(search, "_MANY_CANDIDATES", 1)
    searches, by_fair_share = [], Search.by_fair_share
    monkeypatch.setattr(Search, "by_fair_share", lambda *args: searches.append(None) or by_fair_share(*args))
    quick = simulate(8, jobs, DAY // 2, BRANCHES)
    few = len(searches)

    revisions = count()
    monkeypatch.setattr(Queue, "_kind", lambda *_: None)
    monkeypatch.setattr(Estimates, "soonest_room", lambda _, nodes, *__: dict.fromkeys(nodes, 0))
    monkeypatch.setattr(Estimates, "is_within_reach", lambda *_: True)
    monkeypatch.setattr(search, "_MANY_CANDIDATES", 10**9)
    monkeypatch.setattr(Node, "revision", property(lambda _: next(revisions), lambda *_: None))
    slow = simulate(8, jobs, DAY // 2, BRANCHES)

    assert quick.stopped()
    assert quick.jobs == slow.jobs
    assert few < len(searches) - few
