"""What the readers find in other schedulers' files, whatever the format. Times are milliseconds."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from fairgpu.errors import BadInput
from fairgpu.sim.jobs_file import MAX_TEXT
from fairgpu.slurm.account_tree import Account
from fairgpu.text import one_line

LINES_KEPT = 10

# Why a row is skipped.
STEP = "a job step, whose GPUs are counted in its job"
NO_GPUS = "a job without GPUs"
TOTALS = "a row of totals"
NO_NUMBERS = "a row without any number, such as a note"
NEVER_STARTED = "a job that never started, so the work it needed is unknown"
ONLY_WAITED = "a job with a submission and an end but no start, taken to have only waited"
REPEATED = "a run that another row already gives"
UNREADABLE = "a row that cannot be read"
UNCOUNTED = "a job whose count of GPUs is blank"
SHARED = "a job with shards or MPS, whose part of a GPU the history does not give"
NO_END = "a job that has ended, but does not say when"
BACKWARDS = "a job that ends before it starts, as with sacct --truncate"
INSTANT = "a job that ran for no time"
TOO_LARGE = "a job too large for the cluster"
LOST = frozenset([UNREADABLE, UNCOUNTED, SHARED, NO_END, BACKWARDS, INSTANT, TOO_LARGE])  # These may hold real work.

# What is clipped or guessed in a row that is kept.
EARLY = "a job already running when the history begins, counted from then"
UNFINISHED = "a job still running when the history ends, counted until then"
NO_START = "a job that ran but has no start, taken to have started when it was submitted"
DISAGREES = "a job whose duration is used, although its start and end differ from it by this much"
GUESSED_TRES = "a job whose GPUs are taken to be its only TRES of the site's own, which --gpu-tres overrides"
ROUNDED = "a job rounded up to a size that fits, and shortened to keep its GPU time"
OTHER_TYPE = "a job moved to another type of GPU, because no listed node has its own"
UNMEASURED = "a job that ran partly outside the period that is measured, by this much"

SECONDS, LOCAL, ZONED = "times since some start", "dates without a time zone", "Unix times or dates with a time zone"


class Skip(Exception):
    """The row gives no run. `work` is its GPU time in GPU-milliseconds, or None if that cannot be known."""

    def __init__(self, reason: str, work: float | None = 0, example: str = "") -> None:
        self.reason, self.work, self.example = reason, work, example


@dataclass(slots=True)
class Tally:
    """The rows of a file that were skipped or adjusted for one reason."""

    count: int = 0
    lines: list[int] = field(default_factory=list)  # the first few
    example: str = ""
    work: float = 0  # in GPU-milliseconds
    unknown: int = 0  # the rows whose work cannot be known

    def add(self, line: int, work: float | None, example: str = "") -> None:
        self.example = self.example if self.count else example
        self.count += 1
        self.work += work or 0
        self.unknown += work is None
        if len(self.lines) < LINES_KEPT:
            self.lines.append(line)


@dataclass(frozen=True, slots=True)
class Choices:
    """What the user said about reading the files."""

    columns: Mapping[str, str]  # headings, by field
    gpu_tres: frozenset[int] = frozenset()


@dataclass(slots=True, eq=False)
class Source:
    """An input file, with the assumptions made and the rows skipped in reading it."""

    path: Path
    format: str = ""
    clock: str = ""  # SECONDS, LOCAL or ZONED: how the file writes times
    latest: int | None = None  # the last time in a row that gave no run
    headings: list[str] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    skipped: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))  # by reason
    adjusted: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))

    def assume(self, note: str) -> None:
        if note not in self.assumed:
            self.assumed.append(note)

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
    gpus: float  # on all nodes together
    nodes: int = 0  # 0 if unknown
    gpu_type: str = ""
    partition: str = ""
    limit: int | None = None  # the job's time limit
    tag: str = ""
    running: bool = False
    guess: str = ""  # why its GPU time is a guess, if it is
    saves: str = ""  # It is in the form that `parse_saves` reads, or empty if the row does not say.

    @property
    def begins(self) -> int:
        return self.submit if self.start is None else self.start

    @property
    def ends(self) -> int:
        return self.begins + (self.duration or 0)

    @property
    def work(self) -> float:
        return self.gpus * (self.duration or 0)

    def skip(self, reason: str, example: str = "") -> None:
        self.source.skipped[reason].add(self.line, self.work, example)

    def adjust(self, reason: str, work: float) -> None:
        self.source.adjusted[reason].add(self.line, work)


@dataclass(slots=True)
class GpuNode:
    name: str
    gpu_type: str
    gpus: int  # 0 if the list gives only names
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
