"""How long `fairgpu report` takes over a long history, and what it and /metrics cost the scheduler meanwhile.

    python benchmarks/report.py [--attempts 1000000] [--days 30] [--queued 10000] [--database URL]

It makes up a history, and starts a server of its own on it, with fake GPUs, in a temporary folder.
A PostgreSQL database must be an empty one: the history is left in it.
"""

import argparse
import os
import platform
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path

from sqlalchemy import Engine, func, select

from fairgpu import Client, FairgpuError
from fairgpu.client.address import Local
from fairgpu.client.connection import Connection as HttpConnection
from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.store import schema, sqlite
from fairgpu.store.records import tree_to_json
from fairgpu.store.store import Store
from fairgpu.units import DAY, HOUR, MINUTE

NODES = 128
TEAMS = [f"team{i}" for i in range(10)]
LEAVES = [f"{team}/project{i}" for team in TEAMS for i in range(5)]
# One user asks for report after report here, and the waits that this would earn must not be timed.
UNTHROTTLED = """
from fairgpu.api import rate_limits
from fairgpu.cli import main

rate_limits.ROUTE_TIME = rate_limits.USER_TIME = rate_limits.Rate(100, 1000)
main()
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--attempts", type=int, default=1_000_000)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--queued", type=int, default=10_000)
    parser.add_argument("--database")
    options = parser.parse_args()
    print(f"Python {platform.python_version()}, {len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-c", UNTHROTTLED, "serve", "--fake-gpus", "8"]
        if options.database:
            from fairgpu.store.postgres import Postgres

            engines = Postgres(options.database).engines("benchmark")
            command += ["--database", options.database]
        else:
            engines = sqlite.engines(Path(home, "fairgpu.db"))
        with closing(Store(*engines)):
            make_history(engines[0], options.attempts, options.days)
        with subprocess.Popen(command, env=os.environ | {"FAIRGPU_HOME": home}, stderr=subprocess.DEVNULL) as server:
            try:
                measure(home, server, options.days, options.queued)
            finally:
                server.terminate()
    print(f"Load at the end: {os.getloadavg()[0]:.1f}")


def make_history(engine: Engine, attempts: int, days: int) -> None:
    """Shares change daily, and four nodes a day are drained. It is no valid schedule, but costs as much to read."""
    dice, now = random.Random(1), time.time_ns() // 1_000_000 - HOUR
    start = now - days * DAY

    def state(at: int, node: int, name: str | None) -> dict[str, object]:
        gpus = {"gpu_uuids": [f"{node}-{i}" for i in range(8)], "millicpus": 0, "memory": 0}
        return {"at": at, "name": f"n{node}", "pool": "h100", "state": name, **gpus}

    states = [state(at, node, name) for at, name in ((start, "ready"), (now, None)) for node in range(NODES)]
    trees = []
    for at in range(start, now, DAY):
        tree = BudgetTree(Budget(path, dice.randint(1, 9)) for path in TEAMS + LEAVES)
        trees.append({"at": at, "author": "", "reason": "", "budgets": tree_to_json(tree)})
        for node in dice.sample(range(NODES), 4):
            drained = at + dice.randrange(20 * HOUR)
            states += [state(drained, node, "draining"), state(drained + 3 * HOUR, node, "ready")]
    with engine.begin() as db:
        if db.scalar(select(func.count()).select_from(schema.node_states)):
            sys.exit("That database is in use: give an empty one.")
        db.execute(schema.node_states.insert(), sorted(states, key=lambda row: row["at"]))
        db.execute(schema.budget_trees.insert(), trees)
    rows = made_up_jobs(dice, attempts, start, now)
    while batch := list(islice(rows, 5000)):
        with engine.begin() as db:
            db.execute(schema.jobs.insert(), [job for job, _ in batch])
            db.execute(schema.attempts.insert(), [attempt for _, runs in batch for attempt in runs])
    with engine.begin() as db:
        if db.dialect.name == "postgresql":
            db.exec_driver_sql("ANALYZE")  # as it would by itself, in time


def made_up_jobs(dice: random.Random, attempts: int, start: int, now: int) -> Iterator[tuple[dict, list[dict]]]:
    """One job in nine is preempted once."""
    made = id = 0
    while made < attempts:
        id += 1
        at = submitted = start + (now - start) * made // attempts
        nodes, gpus, contract = (
            dice.choice([1] * 30 + [2]),
            dice.choice([1, 1, 2, 8]),
            dice.choice([0, 15 * MINUTE, HOUR]),
        )
        budget, runs, count = dice.choice(LEAVES), [], min(1 + (dice.random() < 1 / 9), attempts - made)
        for number in range(1, count + 1):
            started = min(at + round(dice.lognormvariate(10, 2)), now)
            at = min(started + round(dice.lognormvariate(12, 1.5)), now)
            stopped = number < count
            slots = {f"n{node}": list(range(gpus)) for node in dice.sample(range(NODES), nodes)}
            runs.append({
                "job": id, "number": number, "slots": slots, "gpu_uuids": [f"GPU-{id:036}"] * gpus * nodes,
                "started": started, "running_since": started, "ended": at, "contract": min(contract, at - started),
                "debug": False, "forced": False, "outcome": "preempted" if stopped else "completed",
                "notice": at if stopped else None, "cause": "preempted" if stopped else None,
                "displaced_by": dice.randint(1, id) if stopped else None, "budget": budget, "pool": "h100",
            })  # fmt: skip
        made += count
        yield {
            "id": id, "name": "train.py", "command": ["python", "train.py", f"--seed={id}"], "signal": "TERM",
            "owner": f"user{dice.randrange(150)}", "budget": budget, "pool": "h100", "nodes": nodes,
            "gpus": gpus, "millicpus": 0, "memory": 0, "min_runtime": contract, "priority": 0, "requeue": True,
            "retries": 0, "grace": 0, "submitted": submitted, "queued_at": submitted, "state": "succeeded",
            "funded": contract > 0, "cancelled": False, "ended": at, "wanted_since": submitted if contract else None,
        }, runs  # fmt: skip


def measure(home: str, server: subprocess.Popen[bytes], days: int, queued: int) -> None:
    client = Client(home=home)
    while server.poll() is None:
        with suppress(FairgpuError):
            client.drain(client.nodes()[0]["name"])  # so that jobs only queue
            break
        time.sleep(0.2)

    def submit(number: int = 0) -> None:
        client.submit(["true"], budget=LEAVES[number % len(LEAVES)], gpus=1 + number % 8)

    print(f"Submitting, with no report: {spread(submissions(submit, partial(time.sleep, 5)))}")
    for name, options in {"Report": {}, "By day": {"by": "day"}, "One team": {"budget": TEAMS[0]}}.items():
        report = partial(client.report, since=f"{days + 1}d", **options)
        cpu, took = cpu_time(server.pid), timed(report)
        print(f"{name}: {took:.1f} s, and {cpu_time(server.pid) - cpu:.1f} s of the server's CPU")
        print(f"  submitting during another: {spread(submissions(submit, report))}")
    print(f"Last day: {timed(partial(client.report, since='1d')):.1f} s")

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(submit, range(queued)))
    with closing(HttpConnection(Local(home).connect(60))) as connection:

        def scrape() -> None:
            assert b"fairgpu_leader 1" in connection.exchange("GET", "/metrics", {"Host": "localhost"}, b"", 60).body

        print(f"/metrics with over {queued:,} jobs queued: {spread([timed(scrape) for _ in range(50)])}")


def submissions(submit: Callable[[], None], during: Callable[[], object]) -> list[float]:
    """Each takes a whole step of the scheduler, with its commit."""
    thread, times = threading.Thread(target=during), []
    thread.start()
    while thread.is_alive() or not times:
        times.append(timed(submit))
        time.sleep(0.02)
    return times


def timed(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def cpu_time(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def spread(times: list[float]) -> str:
    p99 = sorted(times)[int(0.99 * len(times))]
    return f"median {1000 * statistics.median(times):.0f} ms, p99 {1000 * p99:.0f} ms, worst {1000 * max(times):.0f} ms"


if __name__ == "__main__":
    main()
