"""Request bodies, with the limits on each field. In the API, durations are seconds and memory is bytes.

This is the one place where a job's options are validated. Their validators also convert them to the types and units of
spec.py, so that `JobOptions.over` can copy each to the field of the same name.
"""

import signal
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from fairgpu.controller.jobs.submitting import MAX_JOBS_PER_USER
from fairgpu.errors import BadInput
from fairgpu.spec import UNSET, JobSpec, Resources
from fairgpu.units import (
    DAY,
    LONGEST,
    MAX_SCRIPT,
    SECOND,
    exact_duration,
    format_size,
    from_centigpus,
    parse_saves,
    to_centigpus,
)
from fairgpu.wire import Sbatch

T = TypeVar("T")
MAX_KEYS = 10_000  # This limits every JSON object in a body.
MAX_WORD = 128 << 10  # Linux starts no program with an argument or a variable of so many bytes.


def _must(holds: Callable[[str], bool], problem: str) -> AfterValidator:
    def check(text: str) -> str:
        if not holds(text):
            raise ValueError(problem)
        return text

    return AfterValidator(check)


def _can_pass(text: str) -> bool:
    """Say whether the text can be passed to a program. Undecodable bytes can, as surrogate escapes."""
    try:
        return b"\0" not in text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return False


def _size(text: str) -> int:
    return len(text.encode(errors="surrogateescape"))


def _script(text: str) -> str:
    if _size(text) > MAX_SCRIPT:
        raise ValueError(f"is larger than the limit of {format_size(MAX_SCRIPT)}: move the bulk to another file")
    if not text.strip():
        raise ValueError("is empty: write the job's commands in it")
    return text


def _has_program(command: list[str]) -> tuple[str, ...]:
    if not command or not command[0].strip():
        raise ValueError("must begin with the program to run")
    if max(map(_size, command)) >= MAX_WORD:
        raise ValueError(f"has a word that reaches the limit of {format_size(MAX_WORD)}: pass it in a file")
    return tuple(command)


def _signal(text: str) -> str:
    name = text.upper().removeprefix("SIG")
    if f"SIG{name}" not in signal.Signals.__members__ or name in ("STOP", "TSTP", "TTIN", "TTOU"):
        raise BadInput(f"{text!r} is not a signal that can stop a job: use one such as TERM, INT or USR1")
    return name


def _variables(env: dict[str, str]) -> dict[str, str]:
    """The variables are checked as one string, for speed, since every submission brings dozens."""
    names = "".join(env)
    if "" in env or "=" in names:
        bad = next(name for name in env if not name or "=" in name)
        raise ValueError(f"has {bad[:40]!r}, which must be a variable's name, with no '='")
    if not _can_pass(whole := names + "".join(env.values())):
        bad = next(name for name, value in env.items() if not _can_pass(name + value))
        raise ValueError(f"has the variable {bad[:40]!r}, which must be text or bytes, with no NUL")
    if _size(whole) < MAX_WORD - len("="):
        return env
    if long := [name for name, value in env.items() if _size(f"{name}={value}") >= MAX_WORD]:
        raise ValueError(f"has {long[0][:40]!r}, which reaches the limit of {format_size(MAX_WORD)}: pass it in a file")
    return env


def _sbatch(options: Sbatch) -> Sbatch:
    for name, value in options.items():
        if isinstance(value, str) and not (len(value) <= 4096 and _can_pass(value)):
            raise ValueError(f"has {name}, which must be at most 4,096 characters, with no NUL")
        if isinstance(value, int) and not 0 <= value <= 2**31:
            raise ValueError(f"has {name}, which must be from 0 to {2**31:,}")
    return options


_PRINTABLE = _must(str.isprintable, "must be one line, with no control characters")
_ABSOLUTE = _must(lambda path: path.startswith("/"), "must be an absolute path")
# Pydantic keeps every fault that it finds, and a million take gigabytes.
List = Annotated[list[T], Field(fail_fast=True)]
Name = Annotated[str, Field(min_length=1, max_length=128), _PRINTABLE]
Sentence = Annotated[str, Field(max_length=1000), _PRINTABLE]
Word = Annotated[str, _must(_can_pass, "must be text or bytes, with no NUL")]
Variables = Annotated[dict[str, str], AfterValidator(_variables)]
Folder = Annotated[Word, _ABSOLUTE, Field(json_schema_extra={"pattern": "^/"})]
Seconds = Annotated[float, Field(ge=0, le=LONGEST / SECOND)]
Saves = Literal["notice", "never"] | Annotated[Seconds, Field(ge=0.001)]
Priority = Annotated[int, Field(ge=-(10**9), le=10**9)]
LABEL = "^[0-9]{1,18}(_[0-9]{1,9})?$"  # It matches a job or an array, or ARRAY_INDEX for a task.


def to_ms(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * SECOND)


def _saves_text(saves: str | float) -> str:
    return saves if isinstance(saves, str) else exact_duration(round(saves * SECOND))


_IN_MS = AfterValidator(to_ms)
_AS_SAVES = AfterValidator(lambda saves: parse_saves(_saves_text(saves)))
_EACH_ONCE = AfterValidator(lambda names: tuple(dict.fromkeys(names)))
_WITH_COMMAS = AfterValidator(",".join)
_LEFT_TO_SERVER = {"name": "", "budget": "", "pool": "", "min_runtime": UNSET, "grace": UNSET}  # A null means this.


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _has_few_keys(cls, body: Any) -> Any:
        """Pydantic would keep an error for each bad key, and cannot be told to stop at the first."""
        for each in (body, *body.values()) if isinstance(body, dict) else ():
            if type(each) is dict and len(each) > MAX_KEYS:
                raise BadInput(f"an object or an environment has more than the limit of {MAX_KEYS:,} keys: send fewer")
        return body


class JobOptions(Body):
    """`gpus`, `cpus` and `memory` are per node."""

    env: Variables = {}
    inherited_env: Variables = Field(
        {},
        description="The submitter's own, under `env`, and their octal umask as FAIRGPU_UMASK. Default: a login's. "
        "A cluster discards it",
    )
    webhook: Annotated[str, Field(max_length=2000)] | None = Field(None, description="A URL to tell how it fares")
    image: Annotated[Sentence, Field(min_length=1)] | None = Field(None, description="On a cluster")
    secrets: Annotated[List[Name], Field(max_length=100), _EACH_ONCE] = Field(
        [], description="On a cluster: the names of secrets"
    )
    name: Name | None = None
    budget: Sentence | None = Field(None, description="May be left out if the caller has only one")
    pool: Name | Annotated[List[Name], Field(min_length=1, max_length=20), _WITH_COMMAS] | None = Field(
        None, description="One, or several of which it takes the first to have room"
    )
    nodes: int = Field(1, ge=1, le=100_000)
    gpus: float = Field(1, ge=0, le=100_000, description="A whole number, or a fraction of one in steps of 0.01")
    cpus: float | None = Field(None, ge=0, le=1e6, description="Default: none, or 1 for a job without GPUs")
    memory: int | None = Field(None, ge=0, le=2**60)
    min_runtime: Annotated[Seconds, _IN_MS] | None = Field(
        None, description="0 for spare work. Default: 1 hour, or less if capped"
    )
    debug: bool = Field(False, description="Take the longest minimum runtime that the debug lane allows")
    saves: Annotated[Saves, _AS_SAVES] = Field(
        "never", description="When it saves, if it also resumes. A number is the time between saves"
    )
    grace: Annotated[Seconds, _IN_MS] | None = Field(None, description="From the notice to the kill. Default: 30")
    signal: Annotated[Name, AfterValidator(_signal)] = Field(
        "TERM", description="The name of the one that stops it", examples=["INT", "USR1"]
    )
    timeout: Annotated[Seconds, Field(ge=0.001), _IN_MS] | None = Field(None, description="For each attempt")
    requeue: bool = True
    retries: int = Field(0, ge=0, le=1000)
    priority: Priority = Field(0, description="Orders only the caller's own jobs, highest first")
    output: Annotated[Sentence, Field(min_length=1)] | None = Field(None, description="A file for a copy of its log")
    after: Annotated[List[Name], Field(max_length=1000), _EACH_ONCE] = Field(
        [], description="Each is ID, any:ID, failed:ID or each:ID"
    )
    hold: bool = Field(False, description="It waits to be released")
    dry_run: bool = Field(False, description="Submit nothing. The reply, with the id 0, says what would happen")

    def over(self, base: JobSpec) -> JobSpec:
        """Apply the options that were given to the defaults, or to the spec of a job that is resubmitted."""
        given = {name: getattr(self, name) for name in self.model_fields_set - {"dry_run"}}
        given |= {name: unset for name, unset in _LEFT_TO_SERVER.items() if name in given and given[name] is None}
        given["given"] = base.given | {name for name in self.model_fields_set if getattr(self, name) is not None}
        if self.debug:
            given.setdefault("min_runtime", UNSET)
        each = base.request.each
        gpus = given.pop("gpus", from_centigpus(each.centigpus))
        centigpus = to_centigpus(gpus, given.get("nodes", base.request.nodes))
        millicpus = round((given.pop("cpus", each.millicpus / 1000) or 0) * 1000)
        # A job without GPUs gets a CPU, because every job must claim something.
        each = Resources.of(centigpus, millicpus or (0 if gpus else 1000), given.pop("memory", each.memory) or 0)
        return base.updated(**given | {"each": each, "env": {**base.payload.env, **self.env}})


class ResubmitBody(JobOptions):
    """What is left out stays as it was, whatever its default here. Only `webhook`, `after` and `hold` do not."""


class JobBody(JobOptions):
    """`gpus`, `cpus` and `memory` are per node."""

    command: Annotated[List[Word], AfterValidator(_has_program)] = Field(json_schema_extra={"minItems": 1})
    cwd: Folder | None = Field(None, description="Default: its checkpoint folder")
    snapshot: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = Field(None, description="An uploaded one")
    script: Annotated[Word, AfterValidator(_script)] | None = Field(
        None, description="Text to run in place of the file that the command names"
    )
    terminal: bool = Field(False, description="Run it on a terminal")
    slurm: Annotated[Sbatch, AfterValidator(_sbatch)] | None = Field(None, description="Run it as sbatch would")
    array: Annotated[Word, Field(max_length=10_000)] | None = Field(None, description="Indices, like 0-9 or 1,3,5-7%2")


class UpdateBody(Body):
    """What is left out stays as it is."""

    priority: Priority | None = None
    budget: Sentence | None = None
    min_runtime: Annotated[Seconds, _IN_MS] | None = None
    saves: Annotated[Saves, AfterValidator(_saves_text)] | None = None


class CancelBody(Body):
    ids: List[Annotated[int, Field(ge=0, lt=2**63)] | Annotated[str, Field(pattern=LABEL)]] = Field(
        max_length=MAX_JOBS_PER_USER
    )


class DrainBody(Body):
    reason: Sentence = ""
    force: bool = Field(default=False, description="Stop its jobs now, even inside their minimum runtime")


class TokenBody(Body):
    user: Name | None = Field(default=None, description="Someone else's name, for administrators")
    name: Sentence = ""
    lifetime: Annotated[Seconds, Field(ge=1)] = 90 * DAY / SECOND
