"""Reads runs from the rows of a table of jobs. Each format supplies its column names and its way of counting GPUs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import TypeVar

from fairgpu.errors import BadInput
from fairgpu.importers.columns import is_totals
from fairgpu.importers.gpu_counts import Tres
from fairgpu.importers.records import (
    BACKWARDS,
    DISAGREES,
    EARLY,
    INSTANT,
    LOCAL,
    NEVER_STARTED,
    NO_END,
    NO_NUMBERS,
    NO_START,
    SECONDS,
    TOTALS,
    UNCOUNTED,
    UNREADABLE,
    ZONED,
    Run,
    Skip,
    Source,
    for_cell,
    label,
)
from fairgpu.sim.jobs_file import MAX_JOBS
from fairgpu.tables.table import Ambiguous, Table
from fairgpu.units import DAY, HOUR, LONGEST, MINUTE, SECOND, format_duration, format_saves, parse_duration, parse_saves

MAX_COUNT = 10_000_000
GIVE_UP_AFTER = 1000  # Reading stops if this many rows at the start of a file are all unreadable.
MISSING = frozenset(["", "unknown", "none", "null", "nan", "nat", "n/a", "na", "-", "invalid", "-1", "-1.0", "\\n"])
FIRST_UNIX_TIME, LAST_UNIX_TIME = 10**9, 4 * 10**9  # in 2001 and 2096

_EPOCH, _MS = datetime(1970, 1, 1), timedelta(milliseconds=1)
_UNITS = {"ms|millis|milliseconds": 1, "mins?|minutes": MINUTE, "h|hrs?|hours": HOUR, "days": DAY}

T = TypeVar("T")
Row = dict[str, str]  # by field

_ENDED = re.compile(r"completed?|succe.*|pass|done|finished|terminated|timeout|failed|killed|cancel.*", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_NO_LIMIT = re.compile(r"unlimited|infinite|partition_?l\w*\+?|-1|[0-9]{9,}", re.IGNORECASE)


def collect(source: Source, rows: Iterable[tuple[int, T]], read: Callable[[int, T], Run]) -> list[Run]:
    """Reads every row, skipping those without a run. If most rows are unreadable, the whole file is refused."""
    runs, total, unreadable = [], 0, 0
    for total, (line, row) in enumerate(rows, 1):
        try:
            runs.append(read(line, row))
        except Skip as skip:
            source.skipped[skip.reason].add(line, skip.work, skip.example)
            unreadable += skip.reason == UNREADABLE
        except Ambiguous as error:
            raise source.error(line, str(error)) from None
        except BadInput as error:
            source.skipped[UNREADABLE].add(line, None, str(error))
            unreadable += 1
        if unreadable == total == GIVE_UP_AFTER:
            break
        if len(runs) > MAX_JOBS:
            raise BadInput(f"{source.path} has more than the limit of {MAX_JOBS:,} runs: export a shorter period")
    if unreadable * 2 > total or (unreadable and not runs):
        first = source.skipped[UNREADABLE]
        raise source.error(first.lines[0], f"{first.example}. Of {total:,} rows, {unreadable:,} cannot be read")
    return runs


class JobRows(ABC):
    def __init__(self, source: Source, table: Table, columns: dict[str, int]) -> None:
        self.source, self.table, self.columns = source, table, columns
        self.units = [_unit(heading) for heading in table.headings]
        self._earliest: int | None = None  # the first time in a row that gave no run
        self._early: list[tuple[Run, int | None]] = []  # the runs that began before the history, with their ends
        self._limit = lru_cache(maxsize=1000)(self._read_limit)
        self._saves = lru_cache(maxsize=1000)(self._read_saves)

    @abstractmethod
    def row(self, cells: list[str]) -> Row: ...

    @abstractmethod
    def resources(self, row: Row) -> Tres:
        """Raises Skip if the row holds no GPUs."""

    def require_started(self, row: Row, submit: int | None, end: int | None, elapsed: int | None, gpus: float) -> None:
        """Raises Skip unless a job whose start is blank ran all the same."""
        raise Skip(NEVER_STARTED)

    def without_resources(self, row: Row) -> Skip:
        """Why a row whose list of resources is blank is skipped."""
        return Skip(UNCOUNTED, None) if self._length(row) else Skip(NEVER_STARTED)

    @property
    def has_times(self) -> bool:
        fields = self.columns.keys()
        return fields >= {"start", "end"} or ("duration" in fields and bool(fields & {"submit", "start", "end"}))

    def runs(self) -> list[Run]:
        runs = collect(self.source, self.table.rows(), self._run)
        if self._early:
            self._start_early_runs(runs)
        if "submit" not in self.columns:
            self.source.assume(
                "It has no times of submission, so each job is submitted when it really started. "
                "That hides the demand that was waiting: export them too."
            )
        return runs

    def whole(self, row: Row, field: str) -> int:
        cell = row.get(field, "")
        if cell.lower() in MISSING:
            return 0
        number = int(cell) if cell.isdecimal() and len(cell) < 8 else self.table.number(cell, self.columns[field])
        if number is None or not 0 <= number <= MAX_COUNT or number % 1:
            raise BadInput(f"{self.heading(field)} is {cell[:40]!r}, but must be a whole number up to {MAX_COUNT:,}")
        return int(number)

    def _start_early_runs(self, runs: list[Run]) -> None:
        """A history begins at 0 if its times count from its start, and otherwise at the first time in it."""
        if not self.source.clock:
            raise BadInput(f"{self.source.path} does not say when jobs ran: its columns of times are blank")
        times = [run.submit for run in runs if run.guess != EARLY] + [end for _, end in self._early] + [self._earliest]
        begins = 0 if self.source.clock == SECONDS else min((time for time in times if time is not None), default=0)
        for run, end in self._early:
            run.submit = run.start = begins
            run.duration = None if end is None else max(end - begins, 0)

    def _run(self, line: int, cells: list[str]) -> Run:
        if is_totals(cells) and not (all(cells) and 0 in (self.columns.get("user"), self.columns.get("budget"))):
            raise Skip(TOTALS)
        if not any(map(_DIGIT.search, cells)):
            raise Skip(NO_NUMBERS)
        row = self.row(cells)
        try:
            return self._read_run(line, row)
        except Skip:
            if "duration" not in row:  # Without durations, jobs at either edge depend on how far the history reaches.
                self._extend_history(row)
            raise
        except Ambiguous:
            raise
        except BadInput as error:
            raise Skip(UNREADABLE, self._work(row), str(error)) from None

    def _extend_history(self, row: Row) -> None:
        for field in ("submit", "start", "end") if self.source.clock or "submit" in row else ():
            with suppress(BadInput):
                if time := self._time(row, field, self._timestamp):
                    self._earliest = min(time, self._earliest or time)
                    self.source.latest = max(time, self.source.latest or time)

    def _work(self, row: Row) -> float | None:
        """The GPU time of a bad row, if enough of it can be read."""
        with suppress(BadInput, Skip):
            if length := self._length(row):
                return length * (self.resources(row).gpus or 0)
        return None

    def _length(self, row: Row) -> int | None:
        with suppress(BadInput):
            if (elapsed := self._time(row, "duration", self._duration)) is not None:
                return elapsed
        with suppress(BadInput):
            _, start, end = (self._time(row, field, self._timestamp) for field in ("submit", "start", "end"))
            if start is not None and end is not None and 0 <= end - start <= LONGEST:
                return end - start
        return None

    def _read_run(self, line: int, row: Row) -> Run:
        tres = self.resources(row)
        gpus, guess = tres.gpus or 0, ""
        submit = self._time(row, "submit", self._timestamp)
        start = self._time(row, "start", self._timestamp)
        end = self._time(row, "end", self._timestamp)
        elapsed = self._time(row, "duration", self._duration)
        if start is None and "start" in row:
            self.require_started(row, submit, end, elapsed, gpus)
            if elapsed is None:
                guess, start = (EARLY if submit is None else NO_START), submit
        if end is None and elapsed is None and _ENDED.fullmatch(row.get("state", "")):
            raise Skip(NO_END, None)
        if submit is not None and start is not None and end is not None:
            elapsed = self._without_wait(elapsed, submit, start, end)
        duration = None if guess == EARLY else time_held(start, end, elapsed, gpus)
        if start is None and end is not None and duration:
            start = end - duration
        if (submit := start if submit is None else submit) is None and guess != EARLY:
            raise BadInput("the row has no time of submission or start")
        limit = self._time(row, "min_runtime", self._duration)
        run = Run(
            self.source,
            line,
            id=for_cell(row.get("id", "")),
            user=label(row.get("user", "")),
            account=label(row.get("budget", "")),
            submit=submit or 0,
            start=start,
            duration=duration,
            gpus=gpus,
            nodes=tres.nodes,
            gpu_type=label(tres.gpu_type),
            partition=label(row.get("partition", "")),
            limit=self._limit(row.get("limit", "")) if limit is None else limit,
            tag=label(row.get("tag", "")),
            running=end is None and "end" in row,
            guess=guess,
            saves=self._saves(row.get("saves", "")),
        )
        if guess == EARLY:
            self._early.append((run, end))
        # A gap of exactly an hour is a change of the clocks.
        elif end is not None and MINUTE < (gap := abs(end - run.ends)) != HOUR:
            run.adjust(DISAGREES, gpus * gap)
        return run

    def _without_wait(self, elapsed: int | None, submit: int, start: int, end: int) -> int | None:
        if elapsed == end - submit and start > submit and (start % MINUTE or end % MINUTE):
            self.source.assume("Where a duration is counted from submission, the time from start to end is used.")
            return None
        return elapsed

    def _time(self, row: Row, field: str, read: Callable[[str, int], int | None]) -> int | None:
        cell = row.get(field, "")
        try:
            return None if cell.lower() in MISSING else read(cell, self.columns[field])
        except BadInput as error:
            raise type(error)(f"in column {self.heading(field)}, {error}") from None

    def _read_limit(self, cell: str) -> int | None:
        if _NO_LIMIT.fullmatch(cell):
            return None
        return self._time({"limit": cell}, "limit", self._duration) or None

    def _read_saves(self, cell: str) -> str:
        def read(cell: str, column: int) -> int | None:
            return (cell[0].isdigit() and self._duration(cell, column)) or parse_saves(cell)

        return "" if cell.lower() in MISSING else format_saves(self._time({"saves": cell}, "saves", read))

    def heading(self, field: str) -> str:
        return self.table.headings[self.columns[field]][:40]

    def _timestamp(self, cell: str, column: int) -> int | None:
        """A table's timestamps must all be of the same kind as its first."""
        usual = self.source.clock
        if usual == ZONED and cell in ("0", "0.0"):
            return None
        clock, moment = self._read_timestamp(cell, column)
        if usual and clock != usual:
            raise Ambiguous(f"{cell[:40]!r} differs from the times above it, {usual}: write them all one way")
        self.source.clock = clock
        return moment

    def _read_timestamp(self, cell: str, column: int) -> tuple[str, int]:
        if len(cell) == 19 and cell[4] == cell[7] == "-" and cell[13] == cell[16] == ":":
            try:  # Nearly every date is written this way, so it skips the slower checks.
                return LOCAL, (datetime.fromisoformat(cell) - _EPOCH) // _MS
            except ValueError:
                pass
        elif len(cell) == 10 and cell.isdecimal() and FIRST_UNIX_TIME <= int(cell) < LAST_UNIX_TIME:
            return ZONED, int(cell) * SECOND
        if not cell.isdigit() and (date := self.table.date(cell, column)):
            if date.tzinfo:
                return ZONED, (date - _EPOCH.replace(tzinfo=UTC)) // _MS
            return LOCAL, (date - _EPOCH) // _MS
        if re.fullmatch(r"[45][0-9]{4}[.,][0-9]{4,}|[0-9][.,][0-9]{1,5}[eE]\+?(09|12)", cell):
            raise Ambiguous(f"{cell!r} looks like a spreadsheet's number for a date: use the file as it was exported")
        number = int(cell) if cell.isdecimal() and len(cell) < 20 else self.table.number(cell, column)
        for unit in (SECOND, 1):
            if number and FIRST_UNIX_TIME <= number * unit / SECOND < LAST_UNIX_TIME:
                return ZONED, round(number * unit)
        if number is None and re.fullmatch(r"([0-9]+[dhms])+", cell):
            return SECONDS, parse_duration(cell)
        if number is None or abs(number * self.units[column]) > LONGEST:
            raise BadInput(f"{cell[:40]!r} is not a time: write it like 2026-12-31 09:30:00, or in Unix seconds")
        return SECONDS, round(number * self.units[column])

    def _duration(self, cell: str, column: int) -> int | None:
        number = int(cell) if cell.isdecimal() and len(cell) < 20 else self.table.number(cell, column)
        if number is None:
            return parse_duration(cell)
        if not 0 <= number * self.units[column] <= LONGEST:
            raise BadInput(f"{cell!r} is not a time from 0 to {format_duration(LONGEST)}")
        return round(number * self.units[column])


def _unit(heading: str) -> int:
    """The unit of a column's bare numbers, which is seconds unless the heading ends with another unit."""
    if heading.lower() == "timelimitraw":
        return MINUTE
    word = "".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", heading)[-1:]).lower()
    return next((unit for names, unit in _UNITS.items() if re.fullmatch(names, word)), SECOND)


def time_held(start: int | None, end: int | None, elapsed: int | None, gpus: float) -> int | None:
    """How long a run held its GPUs, or None if it still runs and the row does not say for how long.

    The elapsed time is preferred, because it is right across a change of the clocks.
    """
    if start is not None and end is not None:
        clocks_went_back = elapsed is not None and 0 < elapsed == end - start + HOUR
        if end < start and not clocks_went_back:
            raise Skip(BACKWARDS, None if elapsed is None else gpus * elapsed)
        if elapsed == 0:
            raise Skip(INSTANT, gpus * (end - start))
        elapsed = end - start if elapsed is None else elapsed
    if start is None and elapsed is None:
        raise BadInput("the row does not say how long the job ran")
    if elapsed == 0:
        raise Skip(INSTANT)
    if elapsed is not None and not 0 < elapsed <= LONGEST:
        raise BadInput(f"a run must last from 0 to {format_duration(LONGEST)}: check its times")
    return elapsed
