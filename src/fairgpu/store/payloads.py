"""How a job's `Payload` is stored. A new field needs no change here and no migration.

The few fields that listings show have columns in `jobs`, and stay in memory. All the others are one JSON object in
`contexts`, which is read only to launch the job. When the job ends, that object is deleted. If the job did not succeed,
a copy without its secrets goes to `past_contexts`, for `resubmit`. An array stores all this once, with its first task.
A reported job has only the columns, even if it is a task.
"""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import lru_cache
from operator import attrgetter
from sys import intern
from typing import Any

from fairgpu.core.model import Job
from fairgpu.spec import Payload
from fairgpu.store.schema import jobs

_COLUMNS = [each.name for each in fields(Payload) if each.name in jobs.c]
_IN_JSON = [each.name for each in fields(Payload) if each.name not in jobs.c]
_SECRET = [each.name for each in fields(Payload) if each.metadata.get("secret")]
_PLAIN_ENV = ("SLURM_SUBMIT_DIR", "FAIRGPU_HOME", "FAIRGPU_URL", "TERM", "COLORTERM")  # Our own commands set these.
_beside_command = attrgetter(*_COLUMNS[1:])  # The command is the first field.


def payload_id(job: Job) -> int:
    """Return the id under which the job's payload is stored: its own, or that of its array's first task."""
    return job.id if job.array is None or job.reported else job.array + 1


def listed(source: Any) -> Payload:
    """Return the part of a payload that listings show, from a whole payload or from a row of `jobs`."""
    return _shared(tuple(source.command), _beside_command(source))


@lru_cache(maxsize=1024)
def _shared(command: tuple[str, ...], others: tuple[Any, ...]) -> Payload:
    """Similar jobs share one object, or at least the words of their commands, to save memory."""
    return Payload(tuple(map(intern, command)), **_named(others))


@lru_cache(maxsize=1024)
def _named(others: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip(_COLUMNS[1:], others, strict=True))


def to_columns(payload: Payload) -> dict[str, Any]:
    return {name: getattr(payload, name) for name in _COLUMNS}


def to_json(payload: Payload) -> dict[str, Any]:
    return {name: getattr(payload, name) for name in _IN_JSON}


def from_json(listed_part: Payload, stored: Mapping[str, Any]) -> Payload:
    """Put a payload together again. A field that was not stored keeps its default."""
    given: dict[str, Any] = {name: tuple(value) if type(value) is list else value for name, value in stored.items()}
    return replace(listed_part, **given)


def without_secrets(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The variables in `env` keep their names, with null values, so that `resubmit` can ask for them again."""
    kept = {name: value for name, value in stored.items() if name not in _SECRET}
    return kept | {"env": {name: value if name in _PLAIN_ENV else None for name, value in stored["env"].items()}}
