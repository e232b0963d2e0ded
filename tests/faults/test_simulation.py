"""The guarantees, through seeded faults. docs/guarantees.md says how to run more seeds, and to replay one."""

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

SEEDS = range(200)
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


def test_the_guarantees_hold_through_faults_and_then_all_comes_to_rest(database):
    tally = Counter()
    for seed in SEEDS:
        result = run(seed, database)
        if result.failure:
            print(result)
            pytest.fail(f"seed {seed}: {result.failure}", pytrace=False)
        tally.update(result.tally)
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
