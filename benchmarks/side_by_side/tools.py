import signal
import subprocess
import sys
import time
from collections.abc import Callable


def sh(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(done.args)[:200]} failed: {done.stderr.strip()}")
    return done.stdout


def until(check: Callable[[], object], what: str, every: float = 0.02) -> None:
    deadline = time.monotonic() + 240
    while not check():
        if time.monotonic() > deadline:
            sys.exit(f"Gave up waiting for {what}.")
        time.sleep(every)


def tidy_up_if_terminated() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))


def timed(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began
