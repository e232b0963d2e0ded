from dataclasses import replace
from math import ceil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairgpu.core.budgets import Budget
from fairgpu.figures.history import Span
from fairgpu.figures.score import score, waits_by_size
from fairgpu.figures.series import gpu_time_by_step
from fairgpu.figures.stops import Cost, Stops, stops
from fairgpu.figures.tally import spread
from fairgpu.figures.teams import MAX_TEAMS
from fairgpu.figures.timeline import MAX_STEPS, Timeline
from fairgpu.units import DAY, HOUR, LONGEST, MINUTE
from tests.support.small_scenarios import job, play


@pytest.fixture
def history():
    """Spare work from 0h, which is told to stop at 1h; funded work from 1.5h to 3.5h; then the spare work again."""
    jobs = [job("s", 0, DAY, min_runtime=0, tag="spare", saves=45 * MINUTE), job("f", HOUR, 2 * HOUR, budget="b")]
    return play(*jobs, until=10 * HOUR, stop_time=30 * MINUTE, restart_time=HOUR)


def test_the_score_of_a_schedule_worked_out_by_hand(history):
    assert score(history) == {
        "availability": 1,
        "occupancy": 1,
        "goodput": (0.75 + 2 + 5.5) / 10,
        "lost": 0.25 / 10,
        "delivered": 1,
        "delivered_worst": 1,
        "preemptions": 1,
        "wait": {
            "all": {"p50": 0, "p90": 1800, "max": 1800},
            "spare": {"p50": 0, "p90": 0, "max": 0},
            "untagged": {"p50": 1800, "p90": 1800, "max": 1800},
        },
        "served": {"spare": 6.25 / 10, "untagged": 1},
        "longest_drain": 0,
        "budgets": {
            "a": {"owed": 0, "received": 0, "lost_funded": 0, "lost_spare": 2},
            "b": {"owed": 4 + 4 + 4, "received": 16, "lost_funded": 0, "lost_spare": 0},
        },
    }


def test_lost_work_counts_only_where_it_lies_in_the_period(history):
    lost = [score(replace(history, since=minutes * MINUTE))["budgets"]["a"]["lost_spare"] for minutes in (45, 54, 60)]
    assert lost == pytest.approx([2, 0.8, 0])


def test_a_stop_is_charged_with_the_restart_that_follows(history):
    cost = Cost(stops=1, stopping=4, restarting=8, discarded=2)
    assert stops(history) == Stops(cost, {"A funded job on one node": cost}, {"Spare work": cost})
    assert stops(replace(history, since=4 * HOUR)).total == Cost(restarting=4)


def test_the_timeline_keeps_funded_and_spare_work_apart(history):
    chart = Timeline(history)
    assert chart.step == 5 * MINUTE
    assert chart.teams == {"b": [0] * 18 + [8] * 24 + [0] * 78}
    assert chart.spare == [8 - gpus for gpus in chart.teams["b"]]


def test_a_short_last_step_is_a_mean_like_the_others():
    chart = Timeline(play(job("1", 0, DAY), until=10 * HOUR + MINUTE))
    assert set(chart.teams["a"]) == set(chart.available) == {8}


def test_teams_are_where_the_tree_first_branches_and_the_smallest_are_merged():
    budgets = [Budget("lab", 1), *(Budget(f"lab/t{i}", 1) for i in range(10))]
    jobs = [job(str(i), 0, (i + 1) * HOUR, budget=f"lab/t{i}", gpus=1) for i in range(10)]
    chart = Timeline(play(*jobs, budgets=budgets, pools={"n": 3}))
    assert list(chart.teams) == [f"lab/t{i}" for i in range(10 - MAX_TEAMS, 10)]
    assert chart.other_teams[0] == 10 - MAX_TEAMS


def test_waits_are_grouped_by_size_and_a_job_that_never_started_waited_until_the_end():
    jobs = [job("1", 0, DAY, min_runtime=8 * HOUR), job("2", HOUR, gpus=2), job("3", HOUR, gpus=1, min_runtime=0)]
    groups = waits_by_size(play(*jobs, until=3 * HOUR))
    assert [(name, g.jobs, g.never_started, g.wait["max"]) for name, g in groups.items()] == [
        ("2-4 GPUs", 1, 1, 7200),
        ("5-8 GPUs", 1, 0, 0),
        ("Spare, any size", 1, 1, 7200),
    ]


@pytest.mark.parametrize("change", [{"since": 5 * HOUR}, {"since": DAY}, {"jobs": []}, {"jobs": [], "nodes": {}}])
def test_a_period_in_which_nothing_happened(change):
    history = replace(play(job("1")), **change)
    figures = score(history)
    assert (figures["occupancy"], figures["delivered"], figures["availability"], figures["wait"]) == (0, 1, 1, {})
    assert waits_by_size(history) == {}
    assert stops(history) == Stops(Cost(), {}, {})
    assert not any(Timeline(history).spare)


@pytest.mark.parametrize("until", [1, MINUTE, 76 * DAY, LONGEST])
def test_any_period_has_few_enough_steps_to_draw(until):
    assert 1 <= len(Timeline(play(until=until)).available) <= MAX_STEPS


@settings(derandomize=True, deadline=None)
@given(st.lists(st.builds(Span, *[st.integers(0, 60)] * 3)), st.integers(0, 20), st.integers(20, 50), st.integers(1, 9))
def test_gpu_time_by_step_equals_counting_each_instant(spans, since, until, step):
    held = [sum(span.gpus for span in spans if span.start <= at < span.end) for at in range(since, until)]
    assert gpu_time_by_step(spans, since, until, step) == [sum(held[i : i + step]) for i in range(0, len(held), step)]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, LONGEST), min_size=1).map(sorted), min_size=1))
def test_the_spread_of_several_runs_is_that_of_one_sorted_list(runs):
    seconds = sorted(time / 1000 for run in runs for time in run)
    assert list(spread(*runs).values()) == [seconds[ceil(part * len(seconds)) - 1] for part in (0.5, 0.9, 1)]
