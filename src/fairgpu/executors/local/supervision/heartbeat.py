"""Record when the attempt was last alive, so that one that is lost in a power cut is charged only until then.

The stamp is the first line of the claim, and is overwritten in place, which takes no room on a full disk.
"""

import _thread
import os
import time
from contextlib import suppress

from . import records

EVERY = 10.0


def line() -> bytes:
    return records.encode({"alive": records.stamp().ljust(90)})


def start(claim: int) -> None:
    """On a thread of its own, since a busy disk may take minutes over a sync."""
    with suppress(RuntimeError):  # The job matters more, if the machine has no thread to spare.
        _thread.start_new_thread(_beat, (claim,))


def _beat(claim: int) -> None:
    while True:
        time.sleep(EVERY)
        with suppress(OSError):
            os.pwrite(claim, line(), 0)
            os.fdatasync(claim)
