"""The guarantees, through seeded faults. tests/README.md says how to run more seeds, and to replay one."""

import fcntl
import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from tests.faults.simulation.database import Database
from tests.faults.simulation.programs import DECLARES_AND_PRINTS, DECLARES_SPAN, PRINTS_LINES
from tests.faults.simulation.run import run
from tests.faults.simulation.world import ODDS

SEEDS, SHARDS = range(240), 12
SITUATIONS = [
    *("gang started", "spare work started", "debug lane used", "GPU shared", "changed pools", "started again"),
    *("array at its limit", "started after a dependency", "job held", "job released", "job updated"),
    *("budgets changed", "demoted to spare work", "node drained", "maintenance planned"),
    *(f"notice: {cause}" for cause in ("preempted", "drained", "cancelled", "timeout", "lost")),
    *(f"job {state}" for state in ("succeeded", "failed", "cancelled", "preempted")),
    *("funded work preempted", "beat its notice", "stopped before it ran", "failure put down to the node"),
    *("reservation outlived a rebuild", "retry met its key", "observation out of order"),
    *("promise kept", "promise excused: handed over", "promise excused: node out of service"),
    *("job held for not saving", "done in its grace", "old line reported", "resubmitted job started"),
    *(f"preempted: it {how}" for how in ("saves at the notice", "borrowed its GPUs")),
    *(f"preempted: {why}" for why in ("patience ran out", "a promise fell due", "the lane destroys little")),
    *(f"preempted after a save: {habit}" for habit in (DECLARES_SPAN, PRINTS_LINES, DECLARES_AND_PRINTS)),
    *("ended while no server watched", "time leapt at a change of boot"),
    *("deposed leader gave an instruction", "deposed leader stopped by the fence"),
]


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path)) as database:
        yield database


@pytest.fixture
def tally_of(database, tmp_path_factory, worker_id):
    """Runs a shard of the seeds, once among all of xdist's workers, and counts what happened in it."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared if worker_id == "master" else shared.parent

    def tally_of(shard):
        with (shared / f"fault-shard-{shard}.json").open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not file.seek(0, os.SEEK_END):
                json.dump(sum((passes(seed, database) for seed in SEEDS[shard::SHARDS]), Counter()), file)
            file.seek(0)
            return Counter(json.load(file))

    return tally_of


def passes(seed, database):
    result = run(seed, database)
    if result.failure:
        print(result)
        pytest.fail(f"seed {seed}: {result.failure}", pytrace=False)
    return Counter(result.tally)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_the_guarantees_hold_through_faults_and_then_all_comes_to_rest(tally_of, shard):
    assert tally_of(shard)["job succeeded"]


def test_the_seeds_meet_every_fault_and_situation(tally_of):
    tally = sum(map(tally_of, reversed(range(SHARDS))), Counter())
    assert [what for what in (*ODDS, *SITUATIONS) if tally[what] < 3] == [], "too rare to have been tested"


def test_a_seed_tells_the_same_story_in_any_process_and_after_any_other(database):
    run(1, database)
    replay = subprocess.run(
        [sys.executable, "-m", "tests.faults.simulation", "2"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "random"},
        capture_output=True,
        text=True,
    )
    assert replay.stdout == f"{run(2, database)}\n"
    assert "FAULT" in replay.stdout
