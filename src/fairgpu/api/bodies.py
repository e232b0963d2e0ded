"""Request bodies, with the limits on each field. Durations are seconds and memory is bytes."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from fairgpu.controller.jobs.submitting import MAX_JOBS_PER_USER, NewJob
from fairgpu.errors import BadInput
from fairgpu.spec import Resources
from fairgpu.units import DAY, LONGEST, SECOND, exact_duration, format_size, parse_saves, to_centigpus
from fairgpu.wire import MAX_SCRIPT, Sbatch

T = TypeVar("T")
MAX_KEYS = 10_000  # of any object
MAX_WORD = 128 << 10  # Linux starts no program with an argument or a variable of so many bytes.


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line, with no control characters")
    return text


def _can_pass(text: str) -> bool:
    """To a program. Undecodable bytes can, as surrogate escapes."""
    try:
        return b"\0" not in text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return False


def _for_exec(text: str) -> str:
    if not _can_pass(text):
        raise ValueError("must be text or bytes, with no NUL")
    return text


def _size(text: str) -> int:
    return len(text.encode(errors="surrogateescape"))


def _script(text: str) -> str:
    if _size(text) > MAX_SCRIPT:
        raise ValueError(f"is larger than the limit of {format_size(MAX_SCRIPT)}: move the bulk to another file")
    if not text.strip():
        raise ValueError("is empty: write the job's commands in it")
    return text


def _has_program(command: list[str]) -> list[str]:
    if not command or not command[0].strip():
        raise ValueError("must begin with the program to run")
    if max(map(_size, command)) >= MAX_WORD:
        raise ValueError(f"has a word that reaches the limit of {format_size(MAX_WORD)}: pass it in a file")
    return command


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("must be an absolute path")
    return path


def _variables(env: dict[str, str]) -> dict[str, str]:
    """Checked in one piece, since every submission brings dozens."""
    names = "".join(env)
    if "" in env or "=" in names:
        bad = next(name for name in env if not name or "=" in name)
        raise ValueError(f"has {bad[:40]!r}, which must be a variable's name, with no '='")
    if not _can_pass(names + "".join(env.values())):
        bad = next(name for name, value in env.items() if not _can_pass(name + value))
        raise ValueError(f"has the variable {bad[:40]!r}, which must be text or bytes, with no NUL")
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


# Pydantic keeps every fault that it finds, and a million take gigabytes.
List = Annotated[list[T], Field(fail_fast=True)]
Name = Annotated[str, Field(min_length=1, max_length=128), AfterValidator(_printable)]
Sentence = Annotated[str, Field(max_length=1000), AfterValidator(_printable)]
Word = Annotated[str, AfterValidator(_for_exec)]
Variables = Annotated[dict[str, str], AfterValidator(_variables)]
Folder = Annotated[Word, AfterValidator(_absolute), Field(json_schema_extra={"pattern": "^/"})]
Seconds = Annotated[float, Field(ge=0, le=LONGEST / SECOND)]
Saves = Literal["notice", "never"] | Annotated[Seconds, Field(ge=0.001)]
Priority = Annotated[int, Field(ge=-(10**9), le=10**9)]
LABEL = "^[0-9]{1,18}(_[0-9]{1,9})?$"  # a job, an array, or ARRAY_INDEX for a task


def to_ms(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * SECOND)


def saves_text(saves: str | float) -> str:
    return saves if isinstance(saves, str) else exact_duration(round(saves * SECOND))


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _has_few_keys(cls, body: Any) -> Any:
        """As for `List`, but an object cannot be told to stop at its first fault."""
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
    secrets: List[Name] = Field([], max_length=100, description="On a cluster: the names of secrets")
    name: Name | None = None
    budget: Sentence | None = Field(None, description="May be left out if the caller has only one")
    pool: Name | Annotated[List[Name], Field(min_length=1, max_length=20)] | None = Field(
        None, description="One, or several of which it takes the first to have room"
    )
    nodes: int = Field(1, ge=1, le=100_000)
    gpus: float = Field(1, ge=0, le=100_000, description="A whole number, or a fraction of one in steps of 0.01")
    cpus: float | None = Field(None, ge=0, le=1e6, description="Default: none, or 1 for a job without GPUs")
    memory: int | None = Field(None, ge=0, le=2**60)
    min_runtime: Seconds | None = Field(None, description="0 for spare work. Default: 1 hour, or less if capped")
    debug: bool = Field(False, description="Take the longest minimum runtime that the debug lane allows")
    saves: Saves = Field("never", description="When it saves, if it also resumes. A number is the time between saves")
    grace: Seconds | None = Field(None, description="From the notice to the kill. Default: 30")
    signal: Name = Field("TERM", description="The name of the one that stops it", examples=["INT", "USR1"])
    timeout: Annotated[Seconds, Field(ge=0.001)] | None = Field(None, description="For each attempt")
    requeue: bool = True
    retries: int = Field(0, ge=0, le=1000)
    priority: Priority = Field(0, description="Orders only the caller's own jobs, highest first")
    output: Annotated[Sentence, Field(min_length=1)] | None = Field(None, description="A file for a copy of its log")
    after: List[Name] = Field([], max_length=1000, description="Each is ID, any:ID, failed:ID or each:ID")
    hold: bool = Field(False, description="It waits to be released")
    dry_run: bool = Field(False, description="Submit nothing. The reply, with the id 0, says what would happen")


class ResubmitBody(JobOptions):
    """What is left out stays as it was, whatever its default here. Only `webhook`, `after` and `hold` do not."""

    def over(self, earlier: dict[str, Any]) -> "JobBody":
        """The earlier options passed these checks once, and a name or a list of indices that we made need not."""
        given = self.model_dump(exclude_unset=True) | {"env": earlier["env"] | self.env}
        return JobBody.model_construct(**earlier | ({"min_runtime": None} if self.debug else {}) | given)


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

    def to_job(self) -> NewJob:
        millicpus = round((self.cpus or 0) * 1000) or (0 if self.gpus else 1000)  # every job must claim something
        return NewJob(
            command=tuple(self.command),
            cwd=self.cwd,
            env=self.env,
            inherited_env=self.inherited_env,
            webhook=self.webhook,
            image=self.image,
            secrets=tuple(dict.fromkeys(self.secrets)),
            name=self.name,
            budget=self.budget,
            pool=",".join(self.pool) if isinstance(self.pool, list) else self.pool,
            nodes=self.nodes,
            each=Resources.of(to_centigpus(self.gpus, self.nodes), millicpus, self.memory or 0),
            min_runtime=to_ms(self.min_runtime),
            debug=self.debug,
            saves=parse_saves(saves_text(self.saves)),
            grace=to_ms(self.grace),
            signal=self.signal,
            timeout=to_ms(self.timeout),
            requeue=self.requeue,
            retries=self.retries,
            priority=self.priority,
            snapshot=self.snapshot,
            script=self.script,
            output=self.output,
            terminal=self.terminal,
            slurm=self.slurm,
            array=self.array,
            after=tuple(dict.fromkeys(self.after)),
            hold=self.hold,
        )


class UpdateBody(Body):
    """What is left out stays as it is."""

    priority: Priority | None = None
    budget: Sentence | None = None
    min_runtime: Seconds | None = None
    saves: Saves | None = None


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
