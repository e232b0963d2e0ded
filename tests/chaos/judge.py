"""Holds what the server says against what its users were promised and what the jobs wrote down."""

import csv
import time
from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

import pytest

from fairgpu.client.transport import until_answered
from tests.support.waiting import eventually

ENDED_BEFORE_ITS_FIRST_LINE = 143
STOPS = ("preempted", "cancelled")


class Entry(NamedTuple):
    name: str
    at: float
    detail: str


def journal(load):
    """By event, and then by job and attempt."""
    entries = defaultdict(dict)
    for event, name, job, attempt, at, detail in csv.reader((load.folder / "journal").read_text().splitlines()):
        assert (int(job), int(attempt)) not in entries[event], f"job {job}, attempt {attempt}: a second {event}"
        entries[event][int(job), int(attempt)] = Entry(name, float(at), detail)
    return entries


def judge(load, restart, orphaned=()):
    """Wait for the last job, and check everything. `orphaned` are the attempts whose supervisors were killed."""
    eventually(lambda: time.sleep(0.2) or not load.live(), timeout=180)
    jobs, usage = _books(load.client)
    entries = journal(load)
    assert not entries["clash"], "a GPU had two holders"
    _check_submissions(load, jobs)
    attempts = {(job["id"], attempt["number"]): attempt for job in jobs for attempt in job["attempts"]}
    assert entries["start"].keys() <= attempts.keys(), "the server does not know of a start"
    for job in jobs:
        _check_job(load, job, entries)
    for key, attempt in attempts.items():
        _check_attempt(key, attempt, entries["start"].get(key), entries["exit"].get(key), key in orphaned)
    judged = _check_notices(load, entries, orphaned)
    _check_ledger(jobs, usage)
    restart()
    assert _books(load.client) == (jobs, usage)
    outcomes = Counter(each["outcome"] for each in attempts.values())
    return outcomes + Counter(jobs=len(jobs), attempts=len(attempts), notices_to_funded_work=judged)


def _books(client):
    jobs, budgets = until_answered(lambda: (client.jobs(limit=100_000), client.budgets()), time.monotonic() + 120)
    return jobs, {budget["path"]: budget["pools"][0]["used_gpu_hours"] for budget in budgets}


def _check_submissions(load, jobs):
    found = defaultdict(list)
    for job in jobs:
        found[job["name"]].append(job["array_id"] or job["id"])
    assert found.keys() <= load.acknowledged.keys() | load.in_doubt, "a job that was refused is there"
    for name, id in load.acknowledged.items():
        assert found[name] == [id] * load.orders[name].tasks, f"{name} was lost or doubled"
    for name in load.in_doubt:
        assert len(found[name]) in (0, load.orders[name].tasks), f"{name} was doubled"


def _check_job(load, job, entries):
    order, outcomes = load.orders[job["name"]], [attempt["outcome"] for attempt in job["attempts"]]
    starts = [entry for (id, _), entry in entries["start"].items() if id == job["id"]]
    assert {entry.name for entry in starts} <= {job["name"]}, job
    assert "completed" not in outcomes[:-1] and outcomes.count("failed") <= job["retries"] + 1, job
    if job["id"] in load.cancelled:
        assert len(outcomes) == load.cancelled[job["id"]], f"it started after it was cancelled: {job}"
    if job["state"] == "cancelled":
        assert job["id"] in load.asked_to_cancel, job
    elif job["state"] == "preempted":
        assert not job["requeue"], job
    elif outcomes[-1] != "lost":
        assert (job["state"], job["exit_code"]) == ("failed" if order.status else "succeeded", order.status), job
        assert not order.status or outcomes.count("failed") == job["retries"] + 1, job
    if order.after and starts:
        before = [entry.at for event in entries.values() for (id, _), entry in event.items() if id == order.after]
        assert max(before, default=0) < starts[0].at, f"it did not wait for job {order.after}: {job}"


def _check_attempt(key, attempt, start, exit, orphaned):
    facts = key, attempt, start, exit
    code, outcome = attempt["exit_code"], attempt["outcome"]
    if code is None:
        assert orphaned, f"an exit status was lost: {facts}"
    elif exit:
        assert code == int(exit.detail), facts
        assert outcome in STOPS or outcome == ("failed" if code else "completed"), facts
    else:
        assert (start, code) == (None, ENDED_BEFORE_ITS_FIRST_LINE) and outcome in STOPS, facts
    if start:
        assert start.detail.split() == [str(gpu) for gpu in attempt["slots"][0]["gpus"]], facts
    if start and exit:
        assert _seconds(attempt) >= exit.at - start.at - 0.01, f"it was charged for less than it ran: {facts}"


def _check_notices(load, entries, orphaned):
    """By the jobs' own clocks and the minimum runtimes that were asked for. Returns how many it could judge."""
    judged = 0
    for key, notice in entries["notice"].items():
        promised = load.orders[notice.name].min_runtime
        if promised and key not in orphaned and key[0] not in load.asked_to_cancel:
            ran = notice.at - float(entries["birth"][key].detail)
            assert ran >= promised, f"attempt {key} was told to stop after {ran:.3f} s, with {promised} s promised"
            judged += 1
    return judged


def _check_ledger(jobs, usage):
    held = dict.fromkeys(usage, 0)
    for job in jobs:
        for attempt in job["attempts"]:
            held[attempt["budget"]] += attempt["funded"] * job["gpus"] * _seconds(attempt) / 3600
    assert usage == pytest.approx(held, rel=1e-9)


def _seconds(attempt):
    return (datetime.fromisoformat(attempt["end"]) - datetime.fromisoformat(attempt["start"])).total_seconds()
