"""The one description of a job. Times are milliseconds, and GPUs are counted in centigpus, which are hundredths.

A `JobSpec` is a `Request`, which is all that the scheduling core sees, and a `Payload`, which says what to run.

To add an option, add a field here, and give the same name to a field in api/bodies.py, an argument of `Client.submit`
and a flag in cli/job_options.py. An executor then finds it in `Launch`. Job files and `resubmit` take it up by
themselves, and so does the database if the field is a payload's. A request's field also needs a column.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from fairgpu.units import WHOLE, from_centigpus

if TYPE_CHECKING:
    from fairgpu.wire import Sbatch

UNSET = -1  # A submission with this as its minimum runtime or its grace leaves the choice to the server.
SECRET = {"secret": True}  # A payload's field with this mark is deleted when the job ends.
_new = tuple.__new__  # A named tuple's own constructor takes twice as long.


class Resources(NamedTuple):
    """An amount of GPUs, CPUs and bytes of memory on one node."""

    gpus: int = 0  # These are whole GPUs, so a fractional job has none.
    millicpus: int = 0
    memory: int = 0
    fraction: int = 0  # A job needs, or a node has free, so many centigpus on a single GPU. Fractions are never summed.

    @classmethod
    def of(cls, centigpus: int, millicpus: int = 0, memory: int = 0) -> Resources:
        return cls(centigpus // WHOLE, millicpus, memory, centigpus % WHOLE)

    @property
    def centigpus(self) -> int:
        return self.gpus * WHOLE + self.fraction

    @property
    def devices(self) -> int:
        """A job that needs this amount sees so many GPUs."""
        return 1 if self.fraction else self.gpus

    def plus(self, other: Resources) -> Resources:
        return _new(Resources, (self[0] + other[0], self[1] + other[1], self[2] + other[2], self[3]))

    def minus(self, other: Resources) -> Resources:
        return _new(Resources, (self[0] - other[0], self[1] - other[1], self[2] - other[2], self[3]))

    def covers(self, need: Resources) -> bool:
        return self[0] >= need[0] and self[1] >= need[1] and self[2] >= need[2] and (self[3] >= need[3] or self[0] > 0)


class Held(NamedTuple):
    """What an attempt really holds on one node. Slurm chooses this itself, and it may differ from node to node."""

    gpus: tuple[int, ...] = ()  # These are indices.
    millicpus: int = 0
    memory: int = 0
    fraction: int = 0  # If the attempt shares its one GPU, it has so many centigpus of it.


class Scarce(NamedTuple):
    """A piece needs this amount of something that the core does not count, such as network cards."""

    name: str
    amount: int
    left: tuple[tuple[str, int], ...]  # These nodes have only so much left for the job. The others have enough.


class Part(NamedTuple):
    """Pieces of a job that are alike, such as pods. Several of them may share a node."""

    each: Resources
    number: int
    within: frozenset[str] | None = None
    avoids: frozenset[int] = frozenset()  # A piece shares no node with a piece of the parts that have these indices.
    scarce: tuple[Scarce, ...] = ()


class Extent:
    """How large a request or an attempt is, in terms that let the two be compared."""

    __slots__ = ()
    each: Resources
    centigpus: int

    @property
    def size(self) -> float:
        """The total number of GPUs, as it is shown to people."""
        return from_centigpus(self.centigpus)

    @property
    def bulk(self) -> tuple[int, int, int]:
        """This key orders jobs by how hard they are to fit."""
        return self.centigpus, self.each.millicpus, self.each.memory


@lru_cache(maxsize=1024)
def _shared(names: frozenset[str]) -> frozenset[str]:
    """Thousands of jobs may name the same thousand nodes. One copy saves memory, and compares at once."""
    return names


def usable_nodes(nodes: int, within: frozenset[str] | None, including: frozenset[str] | None) -> frozenset[str] | None:
    """A job may use the nodes of `within`, unless those that it must include leave it no choice."""
    return including if including and len(including) >= nodes else within


@dataclass(frozen=True, slots=True)
class Request(Extent):
    """Who pays for a job, what it needs and how it may be stopped. The core never knows how long it will take."""

    budget: str
    user: str
    pool: str
    nodes: int
    each: Resources  # Each node provides this much.
    min_runtime: int  # Spare work has 0.
    priority: int = 0
    timeout: int | None = None  # It applies to each attempt.
    requeue: bool = True
    retries: int = 0
    grace: int = 0  # This is the time from the notice to the kill.
    pools: tuple[str, ...] = ()  # If several pools will do, these are all of them, and `pool` is the current one.
    saves: int | None = None  # The owner says that the job saves AT_NOTICE, or this often. None means never.
    within: frozenset[str] | None = None  # The job may run only on these nodes. None means any node of its pools.
    including: frozenset[str] = frozenset()  # The job's nodes must include these.
    # In free room, a job with parts may take just what they need, in place of `each` on `nodes` nodes. They are not
    # stored, since the engine reports them again.
    parts: tuple[Part, ...] = ()
    centigpus: int = field(init=False)  # This is the total over all nodes.
    allowed: frozenset[str] | None = field(init=False, repr=False, compare=False)  # See `usable_nodes`.

    def __post_init__(self) -> None:
        object.__setattr__(self, "centigpus", self.nodes * self.each.centigpus)
        if self.within:
            object.__setattr__(self, "within", _shared(self.within))
        object.__setattr__(self, "allowed", usable_nodes(self.nodes, self.within, self.including))

    @property
    def least_centigpus(self) -> int:
        """The total with which the job can start."""
        return sum(part.number * part.each.centigpus for part in self.parts) if self.parts else self.centigpus

    @property
    def has_constraints(self) -> bool:
        return self.within is not None or bool(self.including)

    @property
    def is_large_gang(self) -> bool:
        return self.nodes > 4


@dataclass(frozen=True, slots=True)
class Payload:
    """What a job runs. Every field needs a default, which jobs that were stored without the field then get."""

    command: tuple[str, ...] = ()
    reference: str | None = None  # A job that was born in Slurm or Kubernetes has its name there, and no command.
    cwd: str | None = None  # With None, the executor chooses.
    env: Mapping[str, str] = field(default_factory=dict, repr=False, metadata=SECRET)  # These were asked for by name.
    inherited_env: Mapping[str, str] = field(default_factory=dict, repr=False, metadata=SECRET)  # `env` overrides it.
    webhook: str | None = field(default=None, repr=False, metadata=SECRET)  # The server posts the job's events to it.
    image: str | None = None
    secrets: tuple[str, ...] = ()  # These are the names of Kubernetes secrets, never their values.
    volume_paths: tuple[str, ...] = ()  # Its budgets gave it volumes at these paths when it was submitted.
    signal: str = "TERM"  # It follows a stop notice.
    snapshot: str | None = None  # This is the digest of the uploaded files that the job runs in.
    folder: str | None = None  # The executor unpacks the snapshot here, with the job's id for %j.
    script: str | None = None  # This is the text of the file that `command[0]` names, as it was at submission.
    output: str | None = None  # This pattern names a file that gets a copy of the log.
    terminal: bool = False  # The job runs on a terminal, to which its owner may attach.
    slurm: Sbatch | None = None  # The job was written for Slurm, and runs as sbatch would run it.
    indices: str | None = None  # These are the original array's indices, which resubmitted tasks must still see.


class Origin(NamedTuple):
    """The job whose folders a resubmitted job takes over, and how many attempts have run in them."""

    first_job: int
    attempts: int


@dataclass(frozen=True, slots=True)
class JobSpec:
    """A submission. The server chooses a name, budget or pool that is empty. Several pools are written a,b."""

    request: Request = Request("", "", "", 1, Resources(gpus=1), min_runtime=UNSET, grace=UNSET)
    payload: Payload = Payload()
    name: str = ""
    debug: bool = False  # The job takes the debug lane's minimum runtime.
    array: str | None = None  # These are indices as Slurm writes them, such as 0-9%2.
    after: tuple[str, ...] = ()
    hold: bool = False
    origins: Mapping[int | None, Origin] = field(default_factory=dict)  # A resubmission has these, by array index.
    given: frozenset[str] = frozenset()  # The submitter chose these options, so they win over a script's own lines.

    @classmethod
    def of(cls, command: tuple[str, ...] = (), **options: Any) -> JobSpec:
        return cls().updated(command=command, **options)

    def updated(self, **options: Any) -> JobSpec:
        """Return a copy with these fields replaced, whether they are the request's, the payload's or the spec's own."""
        for part, names in _PARTS.items():
            if changes := {name: options.pop(name) for name in options.keys() & names}:
                options[part] = replace(getattr(self, part), **changes)
        return replace(self, **options)


_PARTS = {"request": {each.name for each in fields(Request)}, "payload": {each.name for each in fields(Payload)}}
