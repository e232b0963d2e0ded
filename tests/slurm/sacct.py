"""Slurm's own record of every run, read with none of fairgpu's code, and the comparison of our usage with it."""

import re
from collections import Counter
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import pytest

from fairgpu import Client
from tests.support.waiting import eventually

QUERY = "SLURM_TIME_FORMAT=%s sacct -anXDP -S now-1days -o JobID,User,Account,Partition,State,Start,End,AllocTRES"


class Run(NamedTuple):
    job: str
    user: str
    account: str
    partition: str
    state: str
    start: int
    end: int | None
    gpus: int


def runs(slurm, job=None):
    """Those of one job or array, or of all, in the order of their starts."""
    found = []
    for line in slurm.out("root", QUERY).splitlines():
        id, user, account, partition, state, start, end, given = line.split("|")
        if given and start.isdecimal() and job in (None, id, id.partition("_")[0]):
            gpus = re.search(r"gres/gpu=(\d+)", given)
            times = int(start), int(end) if end.isdecimal() else None
            found.append(Run(id, user, account, partition, state.split()[0], *times, int(gpus[1]) if gpus else 0))
    return sorted(found, key=lambda run: (run.start, run.end is None, run.end))


def until(check, timeout=90):
    """Like `eventually`, for a check that runs commands, which must not take the CPU from the cluster."""
    return eventually(check, timeout, longest_pause=0.25)


def assert_usage_is_equal(slurm):
    """Every run is one attempt, with the same payer, GPUs, start and end. Nothing may be running."""

    def moment(text):
        return text and datetime.fromisoformat(text).timestamp()

    def attempts():
        """One that was called off before Slurm started it has no length and no exit status."""
        found = ((job, each) for job in client.jobs(limit=100_000) for each in job["attempts"])
        return [(job, each) for job, each in found if each["exit_code"] is not None or each["start"] != each["end"]]

    def differences():
        theirs = Counter((run.job, run.user, run.account, run.gpus, run.start, run.end) for run in runs(slurm))
        ours = Counter(
            (job["reference"], job["user"], each["budget"], gpus(each), *(at and round(moment(at)) for at in times))
            for job, each in attempts()
            for times in [(each["start"], each["end"])]
        )
        return {"only in sacct": list(theirs - ours), "only in fairgpu": list(ours - theirs)} if ours != theirs else {}

    def gpus(attempt):
        return sum(len(slot["gpus"]) for slot in attempt["slots"])

    with Client(home=slurm.home) as client:
        with suppress(AssertionError):  # Either record may lag.
            until(lambda: not differences(), timeout=15)
        assert not (found := differences()), found
        charged = Counter()
        for _, each in attempts():
            charged[each["budget"]] += each["funded"] * gpus(each) * (moment(each["end"]) - moment(each["start"]))
        assert charged.total()
        for budget in client.budgets():
            used = sum(pool["used_gpu_hours"] for pool in budget["pools"]) * 3600
            assert used == pytest.approx(charged[budget["path"]], abs=0.01), budget["path"]
