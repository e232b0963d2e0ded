"""How long a planning pass takes on 1,024 GPUs and on ten times that, and what the larger server costs to restart.

    python benchmarks/scale.py [--gpus 1024 10240] [--days 365] [--seed 1]

For each 1,024 GPUs there are 150 users and 10,000 queued jobs. The last cluster also gets the days of history, and a
real server. A year takes about 6 GB in the temporary folder (TMPDIR), which is deleted at the end.
"""

import argparse
import multiprocessing
import os
import platform
import tempfile
import time
from contextlib import closing
from pathlib import Path

from large import history, passes, restart
from large.institute import Institute

from fairgpu.store import sqlite
from fairgpu.store.store import Store

A_WINDOW = 8  # days


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpus", type=int, nargs="+", default=[1024, 10_240])
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print(f"Python {platform.python_version()}, {len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
    for gpus in options.gpus:
        institute, is_last = Institute(gpus, options.seed), gpus == options.gpus[-1]
        print(f"\n{gpus:,} GPUs, {len(institute.users):,} users", flush=True)
        with tempfile.TemporaryDirectory() as home:
            days = options.days if is_last else A_WINDOW
            process = multiprocessing.Process(target=build, args=[Path(home), institute, days])
            process.start()  # apart, so that its memory is given back before the server starts
            process.join()
            if process.exitcode:
                raise SystemExit(process.exitcode)
            if is_last:
                restart.measure(Path(home), institute)
    print(f"\nLoad at the end: {os.getloadavg()[0]:.1f}")


def build(home: Path, institute: Institute, days: int) -> None:
    """Make the database, and time the passes that bring it up to the present."""
    file, start = home / "fairgpu.db", time.time_ns() // 1_000_000 - passes.WARM_UP
    Store(*sqlite.engines(file)).close()
    with sqlite.engine(file, "rw").connect() as db:
        db.connection.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")
        history.write(db, institute, days, until=start)
        db.commit()
        print(f"  {days} days of history in {file.stat().st_size / 1e9:.1f} GB: {history.size(db)}", flush=True)
        db.invalidate()
    with closing(Store(*sqlite.engines(file))) as store:
        passes.Cluster(store, institute, start).measure(queued=10_000 * institute.gpus // 1024)


if __name__ == "__main__":
    main()
