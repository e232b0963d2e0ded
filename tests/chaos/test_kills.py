"""`kill -9` under load. FAIRGPU_TEST_KILLS sets how many, and FAIRGPU_TEST_SEED the choice of blows and jobs."""

import os
import random
import re
import sys
from pathlib import Path

import pytest

from tests.chaos.judge import judge
from tests.chaos.killer import Killer
from tests.chaos.load import CONFIG, OPTIONS, Load
from tests.support.server import Server

KILLS = int(os.environ.get("FAIRGPU_TEST_KILLS", "0"))
SEED = int(os.environ.get("FAIRGPU_TEST_SEED", "0"))
RESTARTER = [sys.executable, Path(__file__).with_name("restarter.py")]

BLOWS = {
    Killer.server_at_work: 10,
    Killer.server_as_it_starts: 2,
    Killer.server_at_a_statement: 3,
    Killer.launcher: 2,
    Killer.supervisor: 2,
    Killer.supervisor_and_server: 1,
}
POSTGRES_BLOWS = {
    Killer.postgres_backend: 2,
    Killer.postmaster: 1,
    Killer.postgres_stopped: 0.5,
    Killer.postgres_frozen: 0.5,
}


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_kills_under_load_lose_no_job_double_none_and_leave_the_ledger_balanced(request, tmp_path, database):
    dice, server = random.Random(SEED), Server(tmp_path / "server", CONFIG, OPTIONS, RESTARTER)
    postgres = request.getfixturevalue("postgres") if database == "postgres" else None
    if postgres:
        server.env["FAIRGPU_DATABASE"] = postgres.new_database()
    blows = BLOWS | (POSTGRES_BLOWS if postgres else {})
    killer = Killer(server, postgres, dice, longest_outage=15 if KILLS else 0.3)  # a lease lasts 8 s
    load = Load(server.client(), tmp_path / "jobs")

    try:
        killer.in_migrations(times=1 + KILLS // 40)
        with load.running(SEED):
            for blow in dice.sample(list(blows), len(blows)):
                blow(killer)
            while killer.kills.total() < KILLS:
                dice.choices(list(blows), list(blows.values()))[0](killer)
        kills = killer.kills
        verdict = judge(load, killer.restart, killer.orphaned)
    finally:
        server.kill()

    print(f"\n{database}: {kills.total()} kills {dict(kills)}, outages {dict(killer.outages)}\n{dict(verdict)}")
    assert verdict["completed"] and kills["server, in a migration"]
    assert "Traceback" not in server.log
    for complaint in re.findall("^Error: (.*)", server.log, re.MULTILINE):
        assert postgres and "database" in complaint
