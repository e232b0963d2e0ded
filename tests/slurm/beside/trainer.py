"""Works until it hears the signal that its argument names, and then takes a moment to save."""

import signal
import sys
import time
from pathlib import Path


def save(*_):
    time.sleep(0.5)
    print("saved")
    sys.exit(0)


signal.signal(signal.Signals[f"SIG{sys.argv[1]}"], save)
Path("ready").touch()
time.sleep(200)
