"""python -m tests.faults.simulation FIRST [LAST]: run those seeds, or tell the story of one."""

import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests.faults.simulation.database import Database
from tests.faults.simulation.run import run


def search(seeds, database):
    tally, failed = Counter(), []
    for done, seed in enumerate(seeds, 1):
        result = run(seed, database)
        tally.update(result.tally)
        if result.failure:
            failed.append(seed)
            print(f"Seed {seed}: {result.failure}", flush=True)
        if done % 100 == 0:
            print(f"{done} of {len(seeds)} seeds, {len(failed)} failed, {time.process_time():.0f} s of CPU", flush=True)
    for what, times in sorted(tally.items()):
        print(f"{times:9,}  {what}")
    print(f"{len(seeds)} seeds, {len(failed)} failed {failed}")
    return not failed


def main(arguments):
    if len(arguments) not in (1, 2) or not all(map(str.isdecimal, arguments)):
        sys.exit(__doc__)
    first, *last = map(int, arguments)
    with tempfile.TemporaryDirectory() as folder, closing(Database(Path(folder))) as database:
        if last:
            return search(range(first, last[0] + 1), database)
        print(result := run(first, database))
        return not result.failure


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
