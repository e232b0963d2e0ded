"""How long a standby takes to replace the leader. benchmarks/README.md describes it.

    .venv/bin/python -m benchmarks.failover [--trials 3]

It needs PostgreSQL's programs, as the tests do.
"""

import argparse
import signal
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from tests.support.postgres import PostgresServer
from tests.support.server import Server

FATES = {"stopped": signal.SIGTERM, "killed": signal.SIGKILL, "frozen": signal.SIGSTOP}
PATIENCE = 120  # seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=3)
    trials = parser.parse_args().trials
    with closing(PostgresServer()) as postgres:
        for fate, number in FATES.items():
            times = [takeover(postgres.new_database(), number) for _ in range(trials)]
            print(f"The leader is {fate}: {min(times):.1f} to {max(times):.1f} s", flush=True)


def takeover(database: str, number: signal.Signals) -> float:
    with tempfile.TemporaryDirectory() as name, ExitStack() as started:
        servers = []
        for role in "ready", "standby":
            server = Server(Path(name, role), options=("--fake-gpus", "2", "--port", "0"), home=Path(name, "home"))
            server.env["FAIRGPU_DATABASE"] = database
            servers.append(server.start(f"event={role}"))
            started.callback(server.kill)
        leader, standby = servers
        leader.process.send_signal(number)
        began = time.monotonic()
        if number is signal.SIGKILL:
            leader.process.wait()  # A service manager would do this, and until then the process seems to exist.
        while standby.http("GET", "/readyz", token="")[0] != 200:
            if time.monotonic() - began > PATIENCE:
                raise SystemExit(f"The standby did not take over:\n{standby.log}")
            time.sleep(0.02)
        return time.monotonic() - began


if __name__ == "__main__":
    main()
