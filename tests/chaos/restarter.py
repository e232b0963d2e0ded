"""`restarter.py serve ...` starts the server again whenever it dies, as systemd would, and logs how each life ended.

It forks with the imports done, so a life is cheap, and a kill at a random moment of start-up lands in fairgpu's code.
Each line of the file `fuses` makes one life kill itself: `any 7` at the seventh step of its talk with the database, and
`migration 7` at the seventh inside a migration.
"""

import ctypes
import gc
import importlib
import itertools
import os
import signal
import time
import traceback
from pathlib import Path

from sqlalchemy import Engine, Pool, event

from fairgpu.cli import main
from fairgpu.store.direct import Direct

PR_SET_PDEATHSIG = 1
FUSES = Path("fuses")


def say(words):
    os.write(2, f"restarter: {words}\n".encode())


def fuses():
    return FUSES.read_text().splitlines() if FUSES.exists() else []


def light(kind, length):
    steps = itertools.count()

    def step(*_):
        migrating = any("/migrations/" in frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
        if (migrating or kind == "any") and next(steps) == int(length):
            FUSES.write_text("\n".join(fuses()[1:]))
            say("fuse in a migration" if migrating else "fuse at a statement or commit")
            os.kill(os.getpid(), signal.SIGKILL)

    def execute(*arguments, real=Direct.execute):
        cursor = real(*arguments)
        step()
        return cursor

    Direct.execute = execute  # a step's own statements raise no events
    event.listen(Engine, "before_cursor_execute", step)
    event.listen(Engine, "commit", step)
    event.listen(Pool, "reset", step)  # committed, and nobody has been told


def die_with_parent():
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def live():
    die_with_parent()
    if left := fuses():
        light(*left[0].split())
    main()


die_with_parent()
for module in ("fairgpu.server.serve", "fairgpu.cli.commands.serve", "fairgpu.web", "fairgpu.store.lease"):
    importlib.import_module(module)
gc.freeze()
while True:
    if not (pid := os.fork()):
        live()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    say(f"exit {status}")
    if status >= 0:
        time.sleep(0.2)
