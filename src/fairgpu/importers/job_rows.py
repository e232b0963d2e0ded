"""Runs from the rows of a table. A format adds the names of its columns and its way of counting GPUs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TypeVar

from fairgpu.errors import BadInput, did_you_mean
from fairgpu.importers.records import NEVER_STARTED, UNREADABLE, Run, Skip, Source, for_cell, label
from fairgpu.importers.times import MISSING, Times, time_held
from fairgpu.importers.tres import Tres
from fairgpu.sim.jobs_file import MAX_JOBS
from fairgpu.tables.table import Ambiguous, Table, column_name
from fairgpu.units import MINUTE, format_saves, parse_saves

MAX_COUNT = 10_000_000
HOPELESS = 1000  # unreadable rows, before any other

T = TypeVar("T")
Row = dict[str, str]  # by field

_NO_LIMIT = re.compile(r"unlimited|infinite|partition_?l\w*\+?|-1|[0-9]{9,}", re.IGNORECASE)


def collect(source: Source, rows: Iterable[tuple[int, T]], read: Callable[[int, T], Run]) -> list[Run]:
    """Skips the rows that hold no run. If most cannot be read, the file is misunderstood, and is refused."""
    runs, total, unreadable = [], 0, 0
    for total, (line, row) in enumerate(rows, 1):
        try:
            runs.append(read(line, row))
        except Skip as skip:
            source.skip(line, skip.args[0])
        except Ambiguous as error:
            raise source.error(line, str(error)) from None
        except BadInput as error:
            source.skip(line, UNREADABLE, str(error))
            unreadable += 1
            if unreadable == total == HOPELESS:
                break
        if len(runs) > MAX_JOBS:
            raise BadInput(f"{source.path} has more than the limit of {MAX_JOBS:,} runs: export a shorter period")
    if unreadable * 2 > total or (unreadable and not runs):
        first = source.skipped[UNREADABLE]
        raise source.error(first.lines[0], f"{first.example}. Of {total:,} rows, {unreadable:,} cannot be read")
    return runs


def find_columns(table: Table, names: Mapping[str, Sequence[str]], chosen: Mapping[str, str]) -> dict[str, int]:
    """The position of each field that the table has: the column chosen for it, or the first with a usual name."""
    columns = {}
    for field, heading in chosen.items():
        if (column := table.column(heading)) is None:
            hint = did_you_mean(heading, [heading[:80] for heading in table.headings])
            raise BadInput(f"{table.path} has no column {heading!r} for --column {field}. {hint}")
        columns[field] = column
    free = {column_name(heading) for i, heading in enumerate(table.headings) if i not in columns.values()}
    for field, usual in names.items():
        if field not in columns and (found := next((each for each in usual if column_name(each) in free), None)):
            columns[field] = table.column(found) or 0
    return columns


class JobRows(ABC):
    def __init__(self, source: Source, table: Table, columns: dict[str, int]) -> None:
        self.source, self.table, self.columns = source, table, columns
        self.times = Times(table)
        self._limit = lru_cache(maxsize=1000)(self._read_limit)
        self._saves = lru_cache(maxsize=1000)(self._read_saves)

    @abstractmethod
    def row(self, cells: list[str]) -> Row: ...

    @abstractmethod
    def resources(self, row: Row) -> Tres:
        """Raises Skip if the row holds no GPUs."""

    @property
    def has_times(self) -> bool:
        fields = self.columns.keys()
        return fields >= {"start", "end"} or ("duration" in fields and bool(fields & {"submit", "start", "end"}))

    def runs(self) -> list[Run]:
        runs = collect(self.source, self.table.rows(), self._run)
        self.source.clock = self.times.clock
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
            raise BadInput(f"{self._heading(field)} is {cell[:40]!r}, but must be a whole number up to {MAX_COUNT:,}")
        return int(number)

    def _run(self, line: int, cells: list[str]) -> Run:
        row = self.row(cells)
        gpus, gpu_type, nodes = self.resources(row)
        submit = self._time(row, "submit", self.times.moment)
        start = self._time(row, "start", self.times.moment)
        end = self._time(row, "end", self.times.moment)
        elapsed = self._time(row, "duration", self.times.length)
        if start is None and "start" in row:
            raise Skip(NEVER_STARTED)
        if submit is not None and start is not None and end is not None:
            elapsed = self._without_wait(elapsed, submit, start, end)
        duration = time_held(start, end, elapsed)
        if start is None and end is not None and duration:
            start = end - duration
        if (submit := start if submit is None else submit) is None:
            raise BadInput("the row has no time of submission or start")
        limit = self._time(row, "min_runtime", self.times.length)
        return Run(
            self.source,
            line,
            id=for_cell(row.get("id", "")),
            user=label(row.get("user", "")),
            account=label(row.get("budget", "")),
            submit=submit,
            start=start,
            duration=duration,
            gpus=gpus or 0,
            nodes=nodes,
            gpu_type=label(gpu_type),
            partition=label(row.get("partition", "")),
            limit=self._limit(row.get("limit", "")) if limit is None else limit,
            tag=label(row.get("tag", "")),
            running=end is None and "end" in row,
            saves=self._saves(row.get("saves", "")),
        )

    def _without_wait(self, elapsed: int | None, submit: int, start: int, end: int) -> int | None:
        if elapsed == end - submit and start > submit and (start % MINUTE or end % MINUTE):
            self.source.assume("Where a duration is counted from submission, the time from start to end is used.")
            return None
        return elapsed

    def _time(self, row: Row, field: str, read: Callable[[str, int], int | None]) -> int | None:
        try:
            return read(row[field], self.columns[field]) if field in row else None
        except BadInput as error:
            raise type(error)(f"in column {self._heading(field)}, {error}") from None

    def _read_limit(self, cell: str) -> int | None:
        if not cell or _NO_LIMIT.fullmatch(cell):
            return None
        return self._time({"limit": cell}, "limit", self.times.length) or None

    def _read_saves(self, cell: str) -> str:
        def read(cell: str, column: int) -> int | None:
            return (cell[0].isdigit() and self.times.length(cell, column)) or parse_saves(cell)

        return "" if cell.lower() in MISSING else format_saves(self._time({"saves": cell}, "saves", read))

    def _heading(self, field: str) -> str:
        return self.table.headings[self.columns[field]][:40]
