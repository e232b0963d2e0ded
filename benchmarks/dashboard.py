"""How fast pages answer with 128 nodes and 10,000 queued jobs, and whether ten open dashboards slow scheduling.

    python benchmarks/dashboard.py [--seconds 15] [--rounds 3]
    python benchmarks/dashboard.py --look      # only serve the made-up cluster, and print a link to it

The server is real, with a day of history in SQLite. Only its executor is a stand-in, which runs nothing.
"""

import argparse
import gc
import multiprocessing
import os
import random
import statistics
import tempfile
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from multiprocessing.connection import Connection
from pathlib import Path
from urllib.parse import urlsplit

from fairgpu import Client, web
from fairgpu.api.app import create_app
from fairgpu.budgets import changes as budgets
from fairgpu.budgets.proposals import Apply
from fairgpu.client.address import Remote
from fairgpu.client.transport import Transport
from fairgpu.config import parse_config
from fairgpu.config.sign_in import SignIn
from fairgpu.controller import jobs, nodes
from fairgpu.controller.controller import Controller
from fairgpu.controller.lab import Lab
from fairgpu.executors.base import AttemptId, Ended, LogChunk, NodeSeen, Running
from fairgpu.health.faults import Fault
from fairgpu.server.http_server import HttpServer
from fairgpu.server.port import Port
from fairgpu.spec import JobSpec, Resources
from fairgpu.state.callers import Caller
from fairgpu.store import sqlite
from fairgpu.store.activity import Activity, Sum
from fairgpu.store.store import ClockMark, Store
from fairgpu.units import DAY, HOUR, MINUTE

CONFIG = parse_config(
    """
budgets:
  language: {share: 40, budgets: {pretraining: {share: 70}, post-training: {share: 20}, evaluation: {share: 10}}}
  vision: {share: 22, budgets: {multimodal: {share: 60}, video: {share: 40}}}
  robotics: {share: 16, budgets: {simulation: {share: 60}, manipulation: {share: 40}}}
  platform: {share: 7}
  science: {share: 15, budgets: {agents: {share: 60}, climate: {share: 40}}}
""",
    "the benchmark",
)
LEAVES = [budget.path for budget in CONFIG.budgets if not CONFIG.budgets.children(budget.path)]
USERS = ["ada", "bo", "cy", "dev", "eli", "fay", "gus", "hana", "ivo", "jun", "kai", "lena", "mo", "nia", "omar"]
NAMES = ["lr-sweep", "ablation", "finetune", "distill", "eval-suite", "long-context", "baseline", "rollouts"]
SHAPES = {(1, 1): 30, (1, 2): 12, (1, 4): 16, (1, 8): 24, (2, 8): 7, (4, 8): 3, (8, 8): 1}  # how common each is
ADMIN = Caller("ada", admin=True)
STEP = 30 * MINUTE
VIEWERS, REFRESH = 10, 3.0  # as often as the script does


class Clock:
    """It begins a day late, and is wound forward to make the history."""

    behind = DAY

    def now(self) -> int:
        return time.time_ns() // 1_000_000 - self.behind

    def mark(self, now: int) -> ClockMark:
        return ClockMark(now)


class StandIn:
    inherits_env = False
    engine = None

    def __init__(self, size: int) -> None:
        self._size = size

    def open(self, report) -> None:
        self.report = report
        for n in range(self._size):
            report(NodeSeen(f"h100-{n}", "h100", tuple(f"GPU-{n}-{g}" for g in range(8)), 128, 1 << 40))

    def start(self, launch) -> None:
        self.report(Running(launch.id))

    def stop(self, launch, reason: str) -> None:
        self.report(Ended(launch.id, 143, noticed=True))

    def read_log(self, attempt, rank: int, offset: int, limit: int) -> LogChunk:
        log = "".join(f"step {100 * n:5}  loss {9 / n**0.4:.4f}\n" for n in range(1, 60)).encode()
        return LogChunk(data := log[offset : offset + limit], offset + len(data))

    async def receive(self, spec: JobSpec, from_afar: bool) -> JobSpec:
        return spec

    def check(self, *_: object) -> None: ...

    def forget(self, _: object) -> None: ...


class Cluster:
    """A controller that has lived through a made-up day."""

    def __init__(self, home: Path, size: int, queued: int) -> None:
        self._random, self._size, self._clock = random.Random(1), size, Clock()
        self._executor = StandIn(size)
        self.controller = Controller(Store(*sqlite.engines(home / "db")), self._executor, CONFIG.policy, self._clock)
        self.do(lambda lab: budgets.change(lab.budgets, ADMIN, Apply(CONFIG.budgets), ""))
        while self._clock.behind:
            self._clock.behind -= STEP
            self.do(self._live_on)
        self.do(lambda lab: self._submit(lab, queued - sum(len(p.queue) for p in lab.scheduler.pools.values())))

    def do(self, change):
        done = self.controller.change(change, lambda _, result: result)
        for _ in range(3):  # the change, the stops that it causes, and the starts
            self.controller.step()
        return done.result()

    def _live_on(self, lab: Lab) -> None:
        for record, attempt in lab.jobs.running():
            time_held, busy = STEP * attempt.size, self._random.uniform(0.65, 0.99)
            signals = {"busy": busy, "sm_activity": 0.8 * busy, "tensor_activity": 0.5 * busy, "memory_used": 61 << 30}
            sums = {name: Sum(value * time_held, time_held) for name, value in signals.items()}
            record.activity.setdefault(attempt.number, Activity(attempt.start)).add(sums)
            if self._random.random() < 0.12:
                self._executor.report(Ended(AttemptId(record.job.id, attempt.number), 0))
        lab.activities.save()
        self._submit(lab, self._size * 2 + 4 - len(lab.jobs))
        if self._size > 100 and self._clock.behind == 20 * HOUR:
            self.controller.health.report_fault(Fault("h100-41", "xid", "XID 79 on GPU 3", fatal=True))
            lab.windows.add(ADMIN, [], lab.scheduler.now + 5 * DAY, 4 * HOUR, "Driver upgrade")
        if self._size > 100 and self._clock.behind == 0:
            self.controller.health.report_fault(Fault("h100-92", "check", "check nvlink failed: link 4 is down"))
            nodes.drain(lab.nodes, ADMIN, "h100-23", "replace a fan", force=False)

    def _submit(self, lab: Lab, many: int) -> None:
        pick, weights = self._random.choice, [lab.scheduler.tree.claim(leaf, "h100") for leaf in LEAVES]
        for budget in self._random.choices(LEAVES, weights, k=max(many, 0)):
            ((count, gpus),) = self._random.choices(list(SHAPES), list(SHAPES.values()))
            runtime = pick([0, 0, HOUR, HOUR]) if gpus < 4 else pick([HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR])
            name, user = f"{pick(NAMES)}-{self._random.randrange(100)}", Caller(pick(USERS), admin=False)
            command = ("python", "train.py", f"--config=configs/{name}.yaml")
            shape = {"nodes": min(count, self._size), "each": Resources(gpus), "min_runtime": runtime}
            jobs.submit(lab.jobs, lab.tokens, user, JobSpec.of(command, name=name, budget=budget, **shape), None)


def serve(home: Path, size: int, queued: int, parent: Connection) -> None:
    gc.freeze()  # as the command line does
    cluster, port = Cluster(home, size, queued), Port(0, "127.0.0.1", None, None, behind_proxy=False)
    token = cluster.do(lambda lab: lab.tokens.create(ADMIN, None, "", DAY))["token"]
    port.open()
    cluster.controller.start()
    app = create_app(cluster.controller, False, SignIn(admins=(ADMIN.name,)), port.url)
    web.install(app)
    parent.send((port.url, token))
    HttpServer(app, None, port, lambda: False).run()


def load(url: str, token: str, path: str, **headers: str) -> float:
    began = time.perf_counter()
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}", **headers})
        response = connection.getresponse()
        response.read()
    assert response.status == 200, (path, response.status)
    return time.perf_counter() - began


def schedule(client: Client, seconds: float) -> list[float]:
    """A submission is answered once it has been planned and committed."""
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end or len(times) < 2:
        began = time.perf_counter()
        job = client.submit(["true"], budget="platform")
        times.append(time.perf_counter() - began)
        client.cancel(job["id"])
        time.sleep(random.uniform(0, 0.2))
    return times


def cpu_time(pid: int) -> float:
    """Unlike the time to answer, it hardly depends on what else the machine is doing."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(url: str, token: str, pid: int, seconds: float, rounds: int) -> None:
    client = Client(url, token)
    live = client.jobs(live=True, limit=100_000)
    print(f"{len(client.nodes())} nodes, {sum(job['state'] == 'queued' for job in live):,} queued jobs\n")
    paths = ["/", "/queue", "/queue?page=150", "/queue?search=sweep", "/queue?show=ended", "/nodes"]
    paths += [f"/jobs/{live[0]['id']}", f"/jobs/{live[-1]['id']}"]
    for path in paths:
        before = cpu_time(pid)
        times = [load(url, token, path, **{"Cache-Control": "no-cache"}) for _ in range(10)]
        show(f"{path}, afresh", times, f", {1000 * (cpu_time(pid) - before) / len(times):.0f} ms of CPU each")

    def watch(path: str, done: threading.Event) -> None:
        done.wait(random.uniform(0, REFRESH))
        while not done.is_set():
            pages.append(load(url, token, path))
            done.wait(REFRESH)

    alone, watched, pages = [], [], []
    for _ in range(rounds):  # by turns, so that other load on the machine falls on both
        alone += schedule(client, seconds)
        done = threading.Event()
        viewers = [threading.Thread(target=watch, args=[paths[n % len(paths)], done]) for n in range(VIEWERS)]
        for viewer in viewers:
            viewer.start()
        watched += schedule(client, seconds)
        done.set()
        for viewer in viewers:
            viewer.join()
    print()
    show(f"pages of {VIEWERS} viewers", pages)
    show("submit, with no viewer", alone)
    show(f"submit, with {VIEWERS} viewers", watched)


def show(name: str, seconds: list[float], note: str = "") -> None:
    tenths = statistics.quantiles([1000 * each for each in seconds], n=10, method="inclusive")
    print(f"{name:32} median {tenths[4]:5.0f} ms   p90 {tenths[8]:5.0f} ms   ({len(seconds)} times{note})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=128)
    parser.add_argument("--queued", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--look", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        ours, theirs = multiprocessing.Pipe()
        server = multiprocessing.Process(target=serve, args=[Path(home), options.nodes, options.queued, theirs])
        server.start()
        theirs.close()
        try:
            url, token = ours.recv()
            if options.look:
                print(Transport(Remote(url, token)).call("POST", "/sign-in", has="url")["url"], flush=True)
                input("Press Enter to stop. ")
            else:
                measure(url, token, server.pid, options.seconds, options.rounds)
                print(f"\n{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
        finally:
            server.kill()
            server.join()


if __name__ == "__main__":
    main()
