"""A server's start on the stored cluster, its memory, and the commands that an administrator would try next."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fairgpu import Client, FairgpuError
from large.institute import Institute

RUNS = 3


def measure(home: Path, institute: Institute) -> None:
    env = os.environ | {"FAIRGPU_HOME": str(home)}
    command = [sys.executable, "-m", "large.server", str(len(institute.nodes))]
    client, began = Client(home=home), time.perf_counter()
    with (
        (home / "log").open("w") as log,
        subprocess.Popen(command, cwd=Path(__file__).parents[1], env=env, stderr=log) as server,
    ):
        try:
            while not _answers(client):
                if server.poll() is not None:
                    sys.exit((home / "log").read_text())
                time.sleep(0.05)
            took = time.perf_counter() - began
            print(f"{'Restart, to the first plan and answer':40} {took:.1f} s (CPU {_cpu(server.pid):.1f})")
            print(f"{'Memory':40} {_peak_memory(server.pid)} MB at most, so far", flush=True)
            _use(client, env, institute, server.pid)
            print(f"{'Memory':40} {_peak_memory(server.pid)} MB at most, in all")
        finally:
            server.terminate()


def _answers(client: Client) -> bool:
    """The queue is read by the scheduler's thread, after a plan."""
    with suppress(FairgpuError):
        return bool(client.jobs(live=True, limit=1))
    return False


def _use(client: Client, env: dict[str, str], institute: Institute, pid: int) -> None:
    def show(name: str, call: Callable[[], object], runs: int = RUNS) -> None:
        times, cpu = [], _cpu(pid)
        for _ in range(runs):
            began = time.perf_counter()
            call()
            times.append(1000 * (time.perf_counter() - began))
        cpu = 1000 * (_cpu(pid) - cpu) / runs
        median = statistics.median(times)
        print(f"{name:40} median {median:7,.0f} ms (the server's CPU {cpu:,.0f}), worst {max(times):,.0f}", flush=True)

    def submit() -> None:
        (asked,) = institute.requests(1)
        shape = {"nodes": asked.nodes, "gpus": asked.each.gpus, "cpus": 8 * asked.each.gpus, "memory": "96G"}
        submitted.append(client.submit(["true"], budget=asked.budget, min_runtime="1h", **shape)["id"])

    def fairgpu(words: str, runs: int = RUNS) -> None:
        command = [sys.executable, "-m", "fairgpu", *words.split()]
        try:
            show(f"fairgpu {words}", lambda: subprocess.run(command, env=env, capture_output=True, check=True), runs)
        except subprocess.CalledProcessError as failure:
            print(f"fairgpu {words} FAILED: {failure.stderr.decode().strip()}")

    submitted: list[int] = []
    time.sleep(2)  # the server hears from its jobs
    show("A submission, from Python", submit, runs=20)
    for words in (f"why {submitted[-1]}", "budget list", "node list", "queue --user user7", "queue --all"):
        fairgpu(words)
    # Once each, and the longest last, or a wait for the limit on one user's reads would be timed.
    for words in ("budget set team0 --share 50 --reason benchmark", "queue", "queue --json"):
        fairgpu(words, runs=1)


def _cpu(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _peak_memory(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 // 1_000_000
