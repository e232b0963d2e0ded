"""`kill -9` under load on a governed Slurm, judged from sacct and from what the jobs wrote down.

FAIRGPU_TEST_KILLS sets how many kills, and FAIRGPU_TEST_SEED the choice of blows and jobs. Slurm knows nothing of the
budgets below, so it would break their rules if anything slipped through the gate.
"""

import itertools
import os
import random
import re
import shutil
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.slurm.sacct import assert_usage_is_equal, runs, until
from tests.support.slurm import SlurmCluster, needs_database
from tests.support.waiting import eventually

pytestmark = [pytest.mark.xdist_group("slurm-chaos"), needs_database]

KILLS = int(os.environ.get("FAIRGPU_TEST_KILLS", "0"))
SEED = int(os.environ.get("FAIRGPU_TEST_SEED", "0"))
RESTARTER = Path(__file__).parents[1] / "chaos" / "restarter.py"
CONTRACT = 2
CONFIG = f"""
budgets: {{vision: {{share: 3}}, language: {{share: 1}}, serial: {{share: 1, max_gpus: 1}}}}
policy: {{max_min_runtime: {CONTRACT}s, preemption_margin: 0, debug_runtime: 0, max_unsaved: 0}}
"""
ACCOUNTS = "sacctmgr -i add account serial,unfunded && sacctmgr -i add user cy account=serial,unfunded"
BACKLOG = 3  # Each person has at most so many jobs in the queue.
# It works for $1 seconds in all, and exits with $2. The file `hurry` cuts that short.
WORK = """#!/bin/bash
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID} run=${SLURM_RESTART_COUNT:-0}
note() { echo "$1 $job $run $EPOCHREALTIME" >>/home/lab/journal; }
trap 'note saved; exit 0' TERM USR1
echo "run $run"
note start
touch $job.steps
while (($(wc -l <$job.steps) < $1)) && [ ! -e /home/lab/hurry ]; do sleep 1 & wait; echo >>$job.steps; done
trap '' TERM USR1
note finish
echo "fairgpu: done"
exit $2
"""
# Each of these is stopped in another way.
SCRIPTS = [
    "exec /home/lab/work {}",
    "#SBATCH --signal=B:USR1@30\nexec /home/lab/work {}",
    "srun -N1 -n1 /home/lab/work {}",
]


class Order(NamedTuple):
    user: str
    account: str
    status: int
    after: str | None


class Load:
    def __init__(self, slurm):
        self.slurm, self.orders = slurm, {}
        slurm.out("root", "install -d -m 1777 /home/lab; install -m 666 /dev/null /home/lab/journal")
        slurm.out("root", "install -m 755 /dev/stdin /home/lab/work", input=WORK)

    def submit(self, user, account, options, seconds=0, status=0, after=None, tasks=0, script=SCRIPTS[0]):
        options += f" -A {account} -t 60 -o {'%A_%a' if tasks else '%j'}.out"
        options += " --comment='fairgpu: saves=notice'"  # Otherwise a `done` that follows TERM may come too late.
        options += f" --dependency=afterok:{after}" * bool(after) + f" --array=1-{tasks}%2" * bool(tasks)
        id = self.slurm.sbatch(user, options, script.format(f"{seconds} {status}"))
        for job in [f"{id}_{task + 1}" for task in range(tasks)] or [id]:
            self.orders[job] = Order(user, account, status, after)
        return id

    def queued(self):
        """The unfinished jobs that have a budget."""
        return self.slurm.out("root", "squeue -h -a -r -A vision,language,serial -o %i").split()

    def journal(self):
        """The time of each event, by event, job and run."""
        events = defaultdict(dict)
        for event, job, run, at in map(str.split, self.slurm.path("/home/lab/journal").read_text().splitlines()):
            assert (job, int(run)) not in events[event], f"run {run} of job {job} has a second {event}"
            events[event][job, int(run)] = float(at)
        return events

    @contextmanager
    def running(self, dice):
        done = threading.Event()
        with ThreadPoolExecutor() as pool:
            people = pool.submit(self._keep_busy, dice, done)
            try:
                yield
            finally:
                done.set()
        people.result()

    def _keep_busy(self, dice, done):
        while not done.wait(dice.uniform(0.3, 1)):
            queued = [job for job in self.queued() if job in self.orders]
            counts = Counter(self.orders[job].user for job in queued if not self.orders[job].after)
            script = dice.choice(SCRIPTS)
            if counts["bo"] < BACKLOG:
                self.submit("bo", "language", f"--gres=gpu:{dice.choice([3, 4])}", 12, script=script)
            if counts["cy"] < BACKLOG - 1:
                self.submit("cy", "serial", "--gres=gpu:1", dice.choice([0, 1]))
            if counts["ada"] < BACKLOG - 1:
                hogs = [job for job in queued if self.orders[job].user == "bo"]
                choice = dice.choice([{}, {}, {}, {"status": 5}, {"tasks": 3}, {"after": hogs and dice.choice(hogs)}])
                size = "-N1 --gres=gpu:1" if choice else dice.choice(["-N2 --gres=gpu:2", "-N1 --gres=gpu:4"])
                self.submit("ada", "vision", size, 1, script=script, **choice)


class Killer:
    """The server runs under restarter.py. Each method is one kind of blow."""

    def __init__(self, slurm, dice):
        self.slurm, self.dice, self.kills = slurm, dice, 0
        self._restarter = re.search(r"pid=(\d+)", slurm.log)[1]

    def at_random(self):
        self._wait_until_ready()
        time.sleep(self.dice.uniform(0, 2.5))
        self._kill(self._life())

    def at_a_statement(self):
        """Of its start-up or its first steps."""
        burnt = self.slurm.log.count("restarter: fuse")
        self.slurm.out("root", f"echo any {self.dice.randrange(200)} >draft && mv draft fuses")
        self._kill(self._life())
        eventually(lambda: self.slurm.log.count("restarter: fuse") > burnt, 90)

    def at_the_gate(self):
        """While the twin is being checked, or jobs may start there."""
        self._wait_until_ready()
        state = self.dice.choice(["inact|drain", "drain"])
        wait = f"until sinfo -h -p h100-fairgpu -o %a | grep -qE '{state}'; do sleep 0.02; done"
        self._kill(self._life(), when=wait)

    def with_a_stop(self):
        """The process that carries out a stop dies too."""
        stops = eventually(self._stops, 90)
        time.sleep(self.dice.uniform(0, 0.8))
        self._kill(self._life(), *stops)

    def _stops(self):
        found = []
        for process in self.slurm.path("/proc").glob("[0-9]*"):  # These are only the cluster's own.
            with suppress(OSError):
                found += [process.name] * (b"slurm.stopping.stop\0" in (process / "cmdline").read_bytes())
        return found

    def _wait_until_ready(self):
        eventually(lambda: "event=ready" in self.slurm.log.rpartition("restarter: exit")[2], 90)

    def _life(self):
        children = self.slurm.path(f"/proc/{self._restarter}/task/{self._restarter}/children")
        return eventually(lambda: children.read_text().strip())

    def _kill(self, life, *others, when="true"):
        self.slurm.run("root", f"{when}; kill -KILL {life} {' '.join(others)}")
        eventually(lambda: self._life() != life)
        self.kills += 1


BLOWS = [Killer.at_random, Killer.at_random, Killer.at_a_statement, *[Killer.at_the_gate, Killer.with_a_stop] * 2]


@pytest.fixture(scope="module")
def slurm():
    with closing(SlurmCluster("MinJobAge=300")) as cluster:
        cluster.out("root", ACCOUNTS)
        (cluster.folder / "fairgpu.yaml").write_text(CONFIG)
        restarter = shutil.copy(RESTARTER, cluster.folder)
        cluster.serve(f"--config {cluster.folder}/fairgpu.yaml", program=f"python {restarter}")
        cluster.out("root", "fairgpu slurm govern h100 --yes")
        yield cluster


def test_kills_lose_no_job_double_none_and_start_none_out_of_turn_and_release_needs_no_server(slurm):
    dice, load = random.Random(SEED), Load(slurm)
    killer = Killer(slurm, dice)
    unfunded = [load.submit("cy", "unfunded", f"-p {partition} --gres=gpu:1") for partition in ("h100", "h100-fairgpu")]
    try:
        with load.running(random.Random(f"{SEED} load")):
            for blow in dice.sample(BLOWS, len(BLOWS)):
                blow(killer)
            while killer.kills < KILLS or len(load.journal()["saved"]) < 4:
                dice.choice(BLOWS)(killer)
        slurm.path("/home/lab/hurry").touch()
        until(lambda: not load.queued())
        assert_usage_is_equal(slurm)
        assert_in_turn(load, governed := runs(slurm))
        assert_each_ran_once(load, governed, load.orders.keys() - unfunded)
    finally:
        print(slurm.out("root", "squeue -a -o '%i %P %u %T %r %k'"), slurm.log, sep="\n")
    assert not re.search("level=error|Traceback", slurm.log)
    print(f"{killer.kills} kills, {len(load.orders)} jobs, {dict(Counter(run.state for run in governed))}")

    slurm.path("/home/lab/hurry").unlink()
    last = [load.submit("ada", "vision", "-N2 --gres=gpu:4", seconds=600) for _ in range(2)]
    until(lambda: (last[0], 0) in load.journal()["start"] and "[fairgpu: " in slurm.field(last[1], "Comment"))
    slurm.stop_server()
    slurm.out("root", "fairgpu slurm release h100")
    assert slurm.field(last[1], "Comment") == "fairgpu: saves=notice"
    slurm.path("/home/lab/hurry").touch()
    plain, partition = slurm.out("bo", "srun --gres=gpu:1 printenv SLURM_JOB_ID SLURM_JOB_PARTITION").split()
    assert partition == "h100"
    until(lambda: {*last, *unfunded} <= {run.job for run in runs(slurm) if run.end})
    assert_each_ran_once(load, [run for run in runs(slurm) if run.job != plain], load.orders)
    slurm.out("root", "fairgpu slurm release h100")
    assert slurm.out("bo", "sinfo -h -a -o '%R %a'") == "h100 up"


def assert_in_turn(load, governed):
    events = load.journal()
    assert {(run.partition, run.account == "unfunded") for run in governed} == {("h100-fairgpu", False)}
    serial = [run for run in governed if run.account == "serial"]
    assert all(before.end <= after.start for before, after in itertools.pairwise(serial)), serial
    firsts = sorted((at, int(job)) for (job, run), at in events["start"].items() if is_serial(load, job) and not run)
    assert [job for _, job in firsts] == sorted(job for _, job in firsts)
    for (job, _), at in events["start"].items():
        if after := load.orders[job].after:
            assert any(id == after and finished < at for (id, _), finished in events["finish"].items()), job
    for (job, number), at in events["saved"].items():
        assert at >= [run for run in governed if run.job == job][number].start + CONTRACT, f"job {job} had a contract"


def is_serial(load, job):
    return load.orders[job].account == "serial"


def assert_each_ran_once(load, all_runs, jobs):
    events = load.journal()
    assert {run.job for run in all_runs} == set(jobs)
    for job in jobs:
        order, own = load.orders[job], [run for run in all_runs if run.job == job]
        started, finished = ([run for id, run in events[event] if id == job] for event in ("start", "finish"))
        assert own[-1].state == ("FAILED" if order.status else "COMPLETED"), own
        assert finished[-1:] == [len(own) - 1], (own, finished)
        # A failure after the notice may be the notice's doing, so such a job is rightly run again.
        assert len(finished) == 1 or order.status, (own, finished)
        output = load.slurm.path(f"/home/{order.user}/{job}.out").read_text()
        assert {f"run {run}" for run in started} <= set(output.splitlines()), output
