"""How a job's owner reaches into a running attempt: its terminal, its ports, and commands run inside it.

Unlike the rest of an executor, this runs on the API's event loop. It keeps nothing, so a restart loses nothing.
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

Place = Literal["machine", "pod", "bare-pod"]  # the last keeps no files


class Scrollback(NamedTuple):
    """What a terminal showed, from `offset` bytes into its attempt."""

    offset: int
    data: bytes


class Stream(Protocol):
    async def read(self) -> bytes:
        """Empty once the other end has closed."""

    async def write(self, data: bytes) -> None: ...


class Terminal(Stream, Protocol):
    scrollback: Scrollback  # `read` goes on from its end

    async def resize(self, rows: int, columns: int) -> None: ...


class Connection(Stream, Protocol):
    async def finish(self) -> None:
        """We have no more to send, but still read."""


class Entry(NamedTuple):
    """What `fairgpu exec` asks for."""

    command: tuple[str, ...]
    size: tuple[int, int] | None = None  # These are the rows and columns of its terminal, if it has one.
    term: str = ""
    rank: int = 0


class Output(NamedTuple):
    stream: int  # It is 1 for stdout or a terminal, and 2 for stderr.
    data: bytes


class Guest(Protocol):
    """A command that runs beside the job."""

    async def read(self) -> Output | None:
        """None once it has ended."""

    async def write(self, data: bytes) -> None: ...

    async def finish(self) -> None:
        """End its input."""

    async def resize(self, rows: int, columns: int) -> None: ...

    def status(self) -> int | None:
        """Ask once it has ended. None means that it was ended with the job."""


class Reach(Protocol):
    """Each raises Unavailable, with the reason, if it cannot be done now. Once open, a fault is an OSError."""

    def terminal(self, attempt: AttemptId, user: str, offset: int) -> AbstractAsyncContextManager[Terminal]:
        """For someone who has seen `offset` bytes."""

    def port(self, attempt: AttemptId, user: str, port: int) -> AbstractAsyncContextManager[Connection]:
        """Of rank 0."""

    def enter(self, attempt: AttemptId, entry: Entry) -> AbstractAsyncContextManager[Guest]:
        """Leaving the context ends the command, and all that it started."""

    def scrollback(self, attempt: AttemptId, offset: int) -> Scrollback:
        """From the log, for an attempt that has ended. It blocks."""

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
    """The command of a job with a terminal, in the care of shell.sh."""
    return (interpreter, "-c", _script(), "fairgpu", place, launch.payload.signal, *launch.payload.command)


@cache
def _script() -> str:
    """Without its comments and indentation, since it travels on a command line."""
    return re.sub(r"(?m)^ *(# .*\n|#\n)?", "", files(__package__).joinpath("shell.sh").read_text())
