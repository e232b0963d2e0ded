"""What the server can ask of a supervisor. Paths, words and variables are bytes, so no locale can alter them."""

import marshal
from typing import NamedTuple

from .records import Record


class RunJob(NamedTuple):
    """Run one attempt of a job."""

    command: list[bytes]
    cwd: bytes
    env: dict[bytes, bytes]
    umask: int | None
    stop_signal: int
    pause: float  # These are the seconds from the notice to the stop signal.
    grace: float  # These are the seconds from the notice to SIGKILL.
    folder: bytes  # The attempt's folder is made again if it is deleted, as long as `id_file` still holds `state_id`.
    id_file: bytes
    state_id: bytes
    output: bytes | None  # This file gets a copy of the output.
    script: tuple[bytes, bytes] | None  # These are the path at which to write the job's script, and its content.
    snapshot: tuple[bytes, list[bytes]] | None  # These are the job's work folder, and the command that unpacks into it.
    imports: tuple[bytes, bytes] | None  # These are the folder that the snapshot was taken of, and sitecustomize.py.


class CleanUp(NamedTuple):
    """Kill the processes that a dead supervisor left, and write the exit record in its place."""

    notice_file: bytes
    claim: Record
    just_died: bool
    message: str


class UserOperation(NamedTuple):
    """Call a function of user_operations.py with a user's own rights."""

    name: str
    arguments: list[bytes]


SupervisorRequest = RunJob | CleanUp | UserOperation
_KINDS = (RunJob, CleanUp, UserOperation)


def encode(request: SupervisorRequest) -> bytes:
    return marshal.dumps((_KINDS.index(type(request)), *request))


def decode(data: bytes) -> SupervisorRequest:
    kind, *fields = marshal.loads(data)
    request: SupervisorRequest = _KINDS[kind](*fields)
    return request
