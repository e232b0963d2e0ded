"""The programs that the demo submits. Like a user's own, they are run by path and know only the job environment."""

import fcntl
import itertools
import os
import signal
import sys
import threading
import time
from pathlib import Path


def idle(lifeline: str) -> None:
    """Do nothing for as long as the demo keeps `lifeline` locked, then exit: no job outlives the demo."""
    with Path(lifeline).open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
    os._exit(0)


def train() -> None:
    """Count steps, and save them when the notice comes."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The notice file is enough: finish the step, then save.
    checkpoint = Path(os.environ["FAIRGPU_CHECKPOINT_DIR"], "step")
    notice = Path(os.environ["FAIRGPU_NOTICE_FILE"])
    step = int(checkpoint.read_text()) if checkpoint.exists() else 0
    print(f"resuming from step {step}" if step else "starting from step 0", flush=True)
    # The first attempt is long enough to be preempted on any machine, and the second ends soon.
    last = step + 15 if step else 600
    while step < last:
        time.sleep(0.1)
        step += 1
        if notice.exists():
            checkpoint.write_text(str(step))
            print(f"got the notice; saved step {step}")
            return
    print(f"finished at step {step}")


def work() -> None:
    """Print a line a second, for ever, and carry on from the last after a stop."""
    steps = Path(os.environ["FAIRGPU_CHECKPOINT_DIR"], "steps")
    steps.touch()
    for step in itertools.count(steps.stat().st_size + 1):
        os.truncate(steps, step)  # The file's size is the count, so no stop can leave it half written.
        print(f"attempt {os.environ['FAIRGPU_ATTEMPT']}, step {step}", flush=True)
        time.sleep(1)


if __name__ == "__main__":
    if sys.argv[1] == "idle":
        idle(sys.argv[2])
    threading.Thread(target=idle, args=[sys.argv[2]], daemon=True).start()
    {"train": train, "work": work}[sys.argv[1]]()
