"""Finding and signalling the processes that a test has started."""

import os
from contextlib import suppress
from pathlib import Path


def children(pid):
    """Of all its threads."""
    found = []
    with suppress(FileNotFoundError, ProcessLookupError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                found += map(int, (thread / "children").read_text().split())
    return [child for child in found if is_alive(child)]


def is_alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    return False


def send(pid, signal):
    """Says whether it was there."""
    with suppress(ProcessLookupError):
        os.kill(pid, signal)
        return True
    return False
