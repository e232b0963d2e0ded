"""The same requests, in the words of each scheduler. Each has 8 fake GPUs, and 20 budgets or accounts."""

import json
import re
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from fairgpu import Client, FairgpuError
from fairgpu.controller.lab import load
from fairgpu.core.policy import Policy
from fairgpu.store import sqlite
from fairgpu.store.store import Store
from side_by_side.tools import sh, timed, until

BUDGETS = {f"team{number}": number + 1 for number in range(20)}  # and their shares


class Work(NamedTuple):
    script: str  # for sh
    gpus: int = 1
    minutes: int = 60
    budget: str = "team0"
    victim: bool = False
    urgent: bool = False  # it may displace a victim
    tasks: int = 0  # of an array


class Slurm:
    """For use inside `local-slurm run`."""

    queue_command = ("squeue",)

    def __init__(self) -> None:
        for name, share in BUDGETS.items():
            sh("sacctmgr", "-i", "add", "account", name, f"fairshare={share}")
        sh("sacctmgr", "-i", "add", "user", "root", f"account={','.join(BUDGETS)}")
        until(lambda: "team19" in sh("sshare", "-U"), "Slurm to learn of its accounts", 0.2)

    def close(self) -> None:
        pass

    def _options(self, work: Work) -> list[str]:
        qos = "low" if work.victim else "high" if work.urgent else "normal"
        array = [f"--array=1-{work.tasks}"] if work.tasks else []
        return [f"--gres=gpu:{work.gpus}", f"-t{work.minutes}", f"-A{work.budget}", f"-q{qos}", *array]

    def submit_command(self, work: Work) -> list[str]:
        return ["sbatch", "--parsable", "-o/dev/null", *self._options(work), "--wrap", work.script]

    def run_command(self, work: Work) -> list[str]:
        return ["srun", *self._options(work), "sh", "-c", work.script]

    def submit_from_python(self, work: Work) -> None:
        sh(*self.submit_command(work))

    def clear(self) -> None:
        sh("scancel", "-uroot")
        until(lambda: not sh("squeue", "-h"), "an empty queue", 0.1)

    @contextmanager
    def filling(self) -> Iterator[None]:
        """For submissions that are not timed. It would plan after each one, more slowly as the queue grows."""
        sh("scontrol", "update", "partition=h100", "state=DOWN")
        yield
        sh("scontrol", "update", "partition=h100", "state=UP")

    def queued(self) -> int:
        return len(sh("squeue", "-htPD").splitlines())

    def planning_pass(self) -> float:
        """The mean of the main cycle, which runs each second. The backfill cycle comes on top."""
        time.sleep(3)
        sh("sdiag", "--reset")
        time.sleep(10)
        return int(re.findall(r"Mean cycle:\s+(\d+)", sh("sdiag"))[0]) / 1e6


class Fairgpu:
    """A server with its default settings, in FAIRGPU_HOME, which is the current folder's `state`."""

    program = str(Path(sys.executable).with_name("fairgpu"))
    queue_command = (program, "queue")
    filling = nullcontext

    def __init__(self) -> None:
        Path("budgets.yaml").write_text(json.dumps({"budgets": {name: {"share": n} for name, n in BUDGETS.items()}}))
        with Path("server.log").open("w") as log:
            command = [self.program, "serve", "--fake-gpus", "8", "--config", "budgets.yaml"]
            self._server = subprocess.Popen(command, stderr=log, start_new_session=True)  # see `close`
        self._client = Client()
        until(self._is_up, "fairgpu to start", 0.1)

    def _is_up(self) -> bool:
        if self._server.poll() is not None:
            sys.exit(Path("server.log").read_text())
        try:
            return bool(self._client.nodes())
        except FairgpuError:
            return False

    def close(self) -> None:
        try:
            self.clear()  # even after Ctrl-C, or its jobs would outlive it
        finally:
            self._server.terminate()
            self._server.wait()

    def _options(self, work: Work) -> list[str]:
        extra = ["--spare"] * work.victim + [f"--array=1-{work.tasks}"] * bool(work.tasks)
        return [f"--gpus={work.gpus}", f"--timeout={work.minutes}m", f"--budget={work.budget}", *extra]

    def submit_command(self, work: Work) -> list[str]:
        return [self.program, "submit", *self._options(work), "--", "sh", "-c", work.script]

    def run_command(self, work: Work) -> list[str]:
        return [self.program, "run", *self._options(work), "--", "sh", "-c", work.script]

    def submit_from_python(self, work: Work) -> None:
        self._client.submit(["sh", "-c", work.script], gpus=work.gpus, timeout=60 * work.minutes, budget=work.budget)

    def clear(self) -> None:
        if live := self._client.jobs(live=True, limit=100_000):
            sh(self.program, "cancel", *(job["id"] for job in live))
        until(lambda: not self._client.jobs(live=True), "an empty queue", 0.1)

    def queued(self) -> int:
        """Not from a listing, which would use up the allowance for the ones that are timed."""
        with closing(sqlite3.connect("file:state/fairgpu.db?mode=ro", uri=True)) as database:
            return database.execute("SELECT count(*) FROM jobs WHERE state = 'queued'").fetchone()[0]

    def planning_pass(self) -> float:
        """The mean of the periodic review, which examines the whole queue.

        A server seldom makes one, so they are timed here, on a copy of its database.
        """
        sh(self.program, "db", "copy", "state/fairgpu.db", "copy.db")
        with closing(Store(*sqlite.engines(Path("copy.db")))) as store:
            lab = load(store, Policy(), store.last_mark.time)[0]

        def review() -> None:
            lab.scheduler.advance(lab.scheduler.now + lab.scheduler.policy.review_every)
            lab.plan()

        return statistics.mean(timed(review) for _ in range(10))


Scheduler = Slurm | Fairgpu
