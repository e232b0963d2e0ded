"""The contract for using a running attempt: its terminal, its ports, and commands of `fairgpu exec`.

Unlike the rest of an executor, this runs on the API's event loop. It keeps no state, so a restart loses nothing.
"""

import re
from contextlib import AbstractAsyncContextManager
from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple, Protocol

from fairgpu.errors import BadInput
from fairgpu.executors.base import AttemptId, Launch
from fairgpu.spec import JobSpec

SCROLLBACK = 256 << 10
DEFAULT_SHELL = ("/bin/sh", "-c", 'for each in "$SHELL" /bin/bash /bin/sh; do [ -x "$each" ] && exec "$each"; done')
TOO_OLD = "an earlier release of fairgpu started this attempt, so it cannot be entered. The next one can"

Place = Literal["machine", "pod", "bare-pod"]  # A bare pod has no volume for checkpoints, so it keeps no files.


class Scrollback(NamedTuple):
    """What a terminal showed, from `offset` bytes into its attempt."""

    offset: int
    data: bytes


class Stream(Protocol):
    async def read(self) -> bytes:
        """Wait for data. The result is empty once the other end has closed."""

    async def write(self, data: bytes) -> None: ...


class Terminal(Stream, Protocol):
    scrollback: Scrollback  # `read` continues from the end of this.

    async def resize(self, rows: int, columns: int) -> None: ...


class Connection(Stream, Protocol):
    async def finish(self) -> None:
        """Close the sending direction, and keep reading."""


class ExecRequest(NamedTuple):
    """What `fairgpu exec` asks for."""

    command: tuple[str, ...]
    size: tuple[int, int] | None = None  # These are the rows and columns of its terminal, if it has one.
    term: str = ""
    rank: int = 0


class Output(NamedTuple):
    stream: int  # It is 1 for stdout or a terminal, and 2 for stderr.
    data: bytes


class ExecSession(Protocol):
    """A command of `fairgpu exec`, which runs beside the job."""

    async def read(self) -> Output | None:
        """Wait for output. The result is None once the command has ended."""

    async def write(self, data: bytes) -> None: ...

    async def finish(self) -> None:
        """Close the command's input."""

    async def resize(self, rows: int, columns: int) -> None: ...

    def status(self) -> int | None:
        """The exit status once the command has ended, or None if it was killed because the job ended."""


class Interactive(Protocol):
    """Opening raises Unavailable, with the reason, if it cannot be done now. A later fault raises OSError."""

    def terminal(self, attempt: AttemptId, user: str, offset: int) -> AbstractAsyncContextManager[Terminal]:
        """Attach to the job's terminal, for a viewer who has already seen `offset` bytes."""

    def port(self, attempt: AttemptId, user: str, port: int) -> AbstractAsyncContextManager[Connection]:
        """Connect to a port of rank 0."""

    def exec(self, attempt: AttemptId, request: ExecRequest) -> AbstractAsyncContextManager[ExecSession]:
        """Run a command beside the job. Leaving the context ends the command and all that it started."""

    def scrollback(self, attempt: AttemptId, offset: int) -> Scrollback:
        """Read the terminal's last output from the log, for an attempt that has ended. This blocks."""

    def hold_log(self, attempt: AttemptId, offset: int | None) -> None:
        """For the next 30 s, drop none of rank 0's output from `offset` on. None ends that. It blocks."""


def check_terminal(spec: JobSpec) -> None:
    if spec.payload.terminal and spec.payload.output:
        raise BadInput("a shell's output goes to its terminal, and to `fairgpu logs`: leave out --output")
    if spec.payload.terminal and spec.request.nodes > 1:
        raise BadInput("a shell has one terminal, on one node: leave out --nodes, and submit larger jobs from it")
    if spec.payload.terminal and spec.payload.script is not None:
        raise BadInput("a job with a terminal takes no script: leave one of them out")


def shell_command(launch: Launch, place: Place, interpreter: str = "/bin/sh") -> tuple[str, ...]:
    """The command of a job with a terminal. shell.sh wraps it, to save and restore a shell's state."""
    return (interpreter, "-c", _script(), "fairgpu", place, launch.payload.signal, *launch.payload.command)


@cache
def _script() -> str:
    """shell.sh without its comments and indentation, since it is passed on a command line."""
    return re.sub(r"(?m)^ *(# .*\n|#\n)?", "", files(__package__).joinpath("shell.sh").read_text())
