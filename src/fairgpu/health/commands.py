"""Running the administrator's commands. These calls block, so they are never made on the scheduling thread."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from fairgpu.errors import BadInput
from fairgpu.health.settings import Settings
from fairgpu.units import SECOND

_WATCHDOG = (sys.executable, "-I", "-S", str(Path(__file__).with_name("watchdog.py")))


class Command(NamedTuple):
    words: Sequence[str]
    folder: Path
    timeout: int
    node: str
    reason: str = ""

    def run(self) -> str | None:
        """Run the command, and return what went wrong, if anything."""
        try:
            return _problem(self._run_watched(subprocess.PIPE), cut_short="was killed")
        except OSError as error:
            return f"could not start: {error.strerror}"

    def run_once(self, record: Path) -> str | None:
        """Like `run`, but if an earlier server began this run, wait for its result instead of starting another.

        The watchdog writes to the record, and so holds its lock for as long as it lives. A run that left no result does
        not count as a failure, since it may have rebooted this machine.
        """
        try:
            record.parent.mkdir(mode=0o700, exist_ok=True)
            with _open(record) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if not record.stat().st_size:
                    self._run_watched(file)
                    if not record.stat().st_size:
                        return "could not start"
            return _problem(record.read_bytes(), cut_short=None)
        except OSError as error:
            return f"could not start: {error.strerror}"

    def _run_watched(self, output: int | IO[bytes]) -> bytes:
        return subprocess.run(
            [*_WATCHDOG, str(self.timeout / SECOND), *self.words],
            cwd=self.folder,
            env=os.environ | {"FAIRGPU_NODE": self.node, "FAIRGPU_REASON": self.reason},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ).stdout


def _open(record: Path) -> IO[bytes]:
    """Writes go straight to the disk, in case the next thing to happen is a reset."""
    return os.fdopen(os.open(record, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_SYNC, 0o600), "ab")


def _problem(printed: bytes, cut_short: str | None) -> str | None:
    try:
        problem: str | None = json.loads(printed.partition(b"\n")[2])
    except ValueError:
        return cut_short
    return problem


def find_programs(settings: Settings) -> None:
    """A mistyped command should stop the server from starting, and not drain a node."""
    for part in filter(None, (*settings.checks, settings.repair)):
        word = part.command[0]
        is_path = "/" in word
        if not shutil.which(str(settings.folder / word) if is_path else word):
            where = f"from {settings.folder}" if is_path else "on the PATH"
            raise BadInput(
                f"the health command {word[:200]!r} cannot be run {where}: check its path, and that it is executable"
            )
