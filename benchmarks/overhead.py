"""What an idle server costs, and what a large array costs the jobs beside it.

    python benchmarks/overhead.py [--runs 30] [--idle-seconds 20]

It starts a server of its own, with fake GPUs, in a temporary folder. TMPDIR chooses the disk that commits go to.
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from fairgpu import Client, FairgpuError

FAIRGPU = str(Path(sys.executable).with_name("fairgpu"))
GPUS = 8
TASKS = 10_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--idle-seconds", type=float, default=20)
    options = parser.parse_args()
    if options.runs < 2 or options.idle_seconds <= 0:
        parser.error("it takes at least 2 runs, and some idle seconds")
    print(f"Python {platform.python_version()}, {len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as home:
        os.environ.pop("FAIRGPU_URL", None)
        os.environ["FAIRGPU_HOME"] = home
        client = Client()
        with subprocess.Popen([FAIRGPU, "serve", "--fake-gpus", str(GPUS)], stderr=subprocess.DEVNULL) as server:
            try:
                until(lambda: is_up(client))
                try:
                    measure(client, server.pid, options.runs, options.idle_seconds)
                finally:
                    cancel_all(client)
            finally:
                server.terminate()
    print(f"Load at the end: {os.getloadavg()[0]:.1f}")


def measure(client: Client, server: int, runs: int, idle_seconds: float) -> None:
    idle_cost("Server with no jobs", server, idle_seconds)
    for _ in range(GPUS):
        client.submit(["sleep", "3600"])
    until(lambda: all(job["state"] == "running" for job in client.jobs(live=True)))
    idle_cost(f"Server with {GPUS} running jobs", server, idle_seconds)
    for _ in range(50):
        client.submit(["true"])
    spread(f"fairgpu queue, {GPUS + 50} jobs", [time_of(FAIRGPU, "queue") for _ in range(runs)])
    spread("Python doing nothing, for scale", [time_of(sys.executable, "-c", "") for _ in range(runs)])
    cancel_all(client)
    measure_array(client, runs)


def measure_array(client: Client, runs: int) -> None:
    """Jobs that wait behind the array's limit should cost the others nothing."""
    spread("Submit to start, with no array", [time_to_start(client) for _ in range(runs)])
    times = []
    for _ in range(3):
        cancel_all(client)
        times.append(time_of(FAIRGPU, "submit", "--array", f"1-{TASKS}%4", "sleep", "3600"))
    spread(f"fairgpu submit, an array of {TASKS:,}", times)
    spread("Submit to start, beside that array", [time_to_start(client) for _ in range(runs)])
    spread("fairgpu queue, beside that array", [time_of(FAIRGPU, "queue") for _ in range(runs)])


def time_to_start(client: Client) -> float:
    """From spawning `fairgpu submit` to the job's own reading of the clock."""
    began = time.time()
    job = int(subprocess.check_output([FAIRGPU, "submit", "date", "+%s.%N"], stderr=subprocess.DEVNULL))
    client.wait(job)
    return float(b"".join(client.logs(job))) - began


def time_of(*command: str) -> float:
    began = time.perf_counter()
    subprocess.run(command, capture_output=True, check=True)
    return time.perf_counter() - began


def spread(title: str, seconds: list[float]) -> None:
    p90 = statistics.quantiles(seconds, n=10, method="inclusive")[-1]
    print(f"{title:40} median {statistics.median(seconds) * 1000:4.0f} ms, p90 {p90 * 1000:4.0f} ms")


def idle_cost(title: str, pid: int, seconds: float) -> None:
    def cpu_seconds() -> float:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    time.sleep(1)
    before = cpu_seconds()
    time.sleep(seconds)
    load = (cpu_seconds() - before) / seconds
    resident = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    print(f"{title:40} {load:.2%} of a core, {resident / 1e6:.0f} MB resident")


def cancel_all(client: Client) -> None:
    for job in reversed(client.jobs(live=True, fold=True)):
        client.cancel(job["array_id"] or job["id"])
    until(lambda: not client.jobs(live=True))


def is_up(client: Client) -> bool:
    try:
        return bool(client.nodes())
    except FairgpuError:
        return False


def until(check: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not check():
        if time.monotonic() > deadline:
            sys.exit("The server did not do as expected within a minute. Does `fairgpu serve --fake-gpus 8` start?")
        time.sleep(0.05)


if __name__ == "__main__":
    main()
