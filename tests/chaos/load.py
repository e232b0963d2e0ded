"""Users who keep a server busy through its faults, and remember what it promised them."""

import itertools
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from fairgpu import Unavailable
from fairgpu.client.transport import until_answered

CONFIG = """
budgets: {a: {share: 2}, b: {share: 1}, c: {share: 1}}
policy: {preemption_margin: 0, debug_runtime: 0}
"""
GPUS = 4
OPTIONS = ("--fake-gpus", str(GPUS))
BACKLOG = 8
WITNESS = Path(__file__).with_name("witness.py")
UNTIL_TOLD = 600  # seconds


class Order(NamedTuple):
    status: int
    tasks: int
    after: int | None
    min_runtime: float


class Load:
    def __init__(self, client, folder):
        self.client, self.folder = client, folder
        self.orders = {}  # by name, whether or not the server heard of them
        self.acknowledged = {}  # their ids
        self.in_doubt = set()  # the client could not tell
        self.cancelled = {}  # by id: the attempts that it had when the cancellation was acknowledged
        self.asked_to_cancel = set()
        self._names = (f"w{number}" for number in itertools.count())
        self._lock = threading.Lock()
        folder.mkdir()
        (folder / "journal").touch()

    def submit(self, seconds=0, status=0, *, gpus=1, budget="a", tasks=1, after=None, min_runtime=60, **options):
        """The id of a new job. The client's own retries are all that keeps it from being doubled."""
        with self._lock:
            name = next(self._names)
        self.orders[name] = Order(status, tasks, after, min_runtime)
        command = [sys.executable, "-I", "-S", WITNESS, name, *map(str, (round(min(gpus, 1) * 100), seconds, status))]
        options |= {"array": f"1-{tasks}%2" if tasks > 1 else None, "after": [f"any:{after}"] if after else []}
        options["min_runtime"] = min_runtime
        try:
            job = self.client.submit(command, name=name, gpus=gpus, budget=budget, cwd=self.folder, **options)
        except Unavailable as error:
            if "may have been queued" in str(error):
                self.in_doubt.add(name)
            raise
        self.acknowledged[name] = job["id"]
        return job["id"]

    def cancel(self, id):
        self.asked_to_cancel.add(id)
        job = self.client.cancel(id)
        self.cancelled.setdefault(id, len(job["attempts"]))

    def end(self, id):
        """Let a job that runs for UNTIL_TOLD finish."""
        (self.folder / f"end-{id}").touch()

    def wait(self, id):
        return until_answered(lambda: self.client.wait(id, timeout=120), time.monotonic() + 120)

    def live(self):
        return until_answered(lambda: self.client.jobs(live=True), time.monotonic() + 120)

    @contextmanager
    def running(self, seed):
        done = threading.Event()
        with ThreadPoolExecutor() as pool:
            users = [pool.submit(self._keep_busy, random.Random(f"{seed} {user}"), done) for user in range(2)]
            try:
                yield
            finally:
                done.set()
        for user in users:
            user.result()

    def _keep_busy(self, dice, done):
        while not done.wait(dice.uniform(0, 0.2)):
            with suppress(Unavailable):
                live = self.client.jobs(live=True)
                if live and dice.random() < 0.04:
                    self.cancel(dice.choice(live)["id"])
                elif len(live) < BACKLOG:
                    self._submit_any(dice, live)

    def _submit_any(self, dice, live):
        self.submit(
            seconds=dice.choice([0, 0, 0.3, 1, 3]),
            status=dice.choice([0, 0, 0, dice.randrange(1, 70)]),
            gpus=dice.choice([0.25, 0.5, 0.7, 1, 1, 1, 2, GPUS]),
            budget=dice.choice("abc"),
            tasks=dice.choice([1, 1, 1, 1, 3]),
            after=dice.choice(live)["id"] if live and dice.random() < 0.2 else None,
            min_runtime=dice.choice([0, 1, 1, 60]),
            retries=dice.choice([0, 0, 1]),
            requeue=dice.random() < 0.9,
            grace=30,
            saves=dice.choice(["notice", "notice", "notice", "never"]),
        )
