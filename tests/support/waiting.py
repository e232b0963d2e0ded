"""Wait for things that happen in other threads and processes, without guessing how long they take."""

import inspect
import time


def eventually(check, timeout=30, longest_pause=0.05):
    """Call `check` until it returns something truthy, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := check()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Still {value!r} after {timeout} s: {_source(check)}")
        time.sleep(pause)
        pause = min(pause * 1.5, longest_pause)
    return value


def _source(check):
    try:
        return inspect.getsource(check).strip()
    except (OSError, TypeError):
        return repr(check)
