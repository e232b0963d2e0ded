"""What the readers find in other schedulers' files, whatever the format. Times are milliseconds."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from fairgpu.errors import BadInput
from fairgpu.sim.jobs_file import MAX_TEXT
from fairgpu.slurm.account_tree import Account
from fairgpu.text import one_line

LINES_KEPT = 10

UNREADABLE = "a row that cannot be read"
STEP = "a job step, whose GPUs are counted in its job"
NO_GPUS = "a job without GPUs"
NEVER_STARTED = "a job that never started, so the work it needed is unknown"
BACKWARDS = "a job that ends before it starts, as with sacct --truncate"
INSTANT = "a job that ran for no time"
REPEATED = "a run that another row already gives"
TOO_LARGE = "a job too large for the cluster"

SECONDS, LOCAL, ZONED = "times since some start", "dates without a time zone", "Unix times or dates with a time zone"


class Skip(Exception):
    """The row holds no work on GPUs. The argument says what it holds."""


@dataclass(slots=True)
class Skipped:
    count: int = 0
    lines: list[int] = field(default_factory=list)  # the first few
    example: str = ""


@dataclass(slots=True, eq=False)
class Source:
    """An input file, with the assumptions made and the rows skipped in reading it."""

    path: Path
    format: str = ""
    clock: str = ""  # SECONDS, LOCAL or ZONED: how the file writes times
    assumed: list[str] = field(default_factory=list)
    skipped: dict[str, Skipped] = field(default_factory=dict)  # by reason

    def assume(self, note: str) -> None:
        if note not in self.assumed:
            self.assumed.append(note)

    def skip(self, line: int, reason: str, example: str = "") -> None:
        skipped = self.skipped.get(reason) or self.skipped.setdefault(reason, Skipped(example=example))
        skipped.count += 1
        if len(skipped.lines) < LINES_KEPT:
            skipped.lines.append(line)

    def error(self, line: int, problem: str) -> BadInput:
        return BadInput(f"{self.path}, line {line}: {problem}")


@dataclass(slots=True)
class Run:
    """One period for which a job held its GPUs. A requeued job has several."""

    source: Source
    line: int
    id: str
    user: str
    account: str
    submit: int
    start: int | None
    duration: int | None  # None while it runs, unless the file says how long it has
    gpus: int  # on all nodes together
    nodes: int = 0  # 0 if unknown
    gpu_type: str = ""
    partition: str = ""
    limit: int | None = None  # the job's time limit
    tag: str = ""
    running: bool = False
    saves: str = ""  # It is in the form that `parse_saves` reads, or empty if the row does not say.

    @property
    def begins(self) -> int:
        return self.submit if self.start is None else self.start

    @property
    def ends(self) -> int:
        return self.begins + (self.duration or 0)


@dataclass(slots=True)
class GpuNode:
    name: str
    gpu_type: str
    gpus: int
    partitions: set[str]


@dataclass(slots=True)
class Contents:
    runs: list[Run] = field(default_factory=list)
    accounts: list[Account] = field(default_factory=list)
    nodes: list[GpuNode] = field(default_factory=list)


def for_cell(text: str) -> str:
    """Shortens text to one line that jobs.csv accepts, with room for a suffix."""
    if not text.isprintable():
        text = one_line(text)
    return text[: MAX_TEXT - 20].strip()


label = lru_cache(maxsize=100_000)(for_cell)  # The many runs of one user or account then share one string.


class Tres(NamedTuple):
    """What fairgpu uses of a Slurm TRES list, such as `cpu=2,gres/gpu:h100=6,gres/gpu=6,node=2`."""

    gpus: int | None  # on all nodes together; None if not mentioned
    gpu_type: str
    nodes: int


@lru_cache(maxsize=100_000)
def parse_tres(text: str) -> Tres:
    counts = {}
    for entry in filter(None, text.lower().replace(" ", "").split(",")):
        name, equals, number = entry.partition("=")
        wanted = name in ("node", "gres/gpu") or name.startswith("gres/gpu:")
        if not equals or (wanted and not (number.isdecimal() and len(number) < 8)):
            raise BadInput(f"{entry[:60]!r} is not a resource with a count, as in gres/gpu=2")
        if wanted:
            counts[name] = int(number)
    # An entry with a type counts the same GPUs as the entry without one.
    typed = {name.partition(":")[2]: number for name, number in counts.items() if ":" in name}
    gpus = counts.get("gres/gpu", sum(typed.values()) if typed else None)
    return Tres(gpus, max(typed, key=typed.__getitem__, default=""), counts.get("node", 0))
