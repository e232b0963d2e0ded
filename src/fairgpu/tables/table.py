"""The one place that reads a delimited table, in the forms in which people save one."""

import csv
import re
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TypeVar

from fairgpu.errors import BadInput
from fairgpu.tables.cells import POINT, date_readings, number_readings, unescaped

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 50
MAX_LINE = 100_000
PROBLEMS_SHOWN = 10

T = TypeVar("T")


class Ambiguous(BadInput):
    """A cell has two readings, and its column does not settle which is meant."""


def column_name(heading: str) -> str:
    """`Min Runtime`, `min-runtime` and `minRuntime` all name the column `minruntime`."""
    return re.sub(r"[\W_]+", "", heading.lower())


class Table:
    """Iterating gives (line, cells) for each row, with one trimmed cell per column.

    The header is the first line that names the most of `expected`; lines above it are a title.
    Call `complain` about bad rows while reading, and `check` at the end.
    """

    def __init__(self, path: Path, text: str, expected: Collection[str]) -> None:
        self.path = path
        self._text = text
        self.header_line, self._delimiter, self.headings = self._find_header({column_name(name) for name in expected})
        self._conventions: dict[tuple[int, object], set[str]] = {}
        self._problems: list[str] = []
        self._bad_rows = 0

    def _lines(self) -> Iterator[str]:
        """Unlike a list of lines or a StringIO, this makes no second copy of the text."""
        for number, line in enumerate(re.finditer(r".*\n|.+", self._text), 1):
            if line.end() - line.start() > MAX_LINE:
                raise BadInput(f"{self.path}, line {number}: this is longer than the limit of {MAX_LINE:,} characters")
            yield line[0]

    def _find_header(self, expected: set[str]) -> tuple[int, str, list[str]]:
        delimiters, best, header = DELIMITERS, 0, None
        for number, line in enumerate(islice(self._lines(), MAX_TITLE_LINES + 1), 1):
            if declared := re.match(r'"?sep=([^"\n])', line, re.IGNORECASE):
                delimiters = declared[1] + DELIMITERS
            for delimiter in delimiters:
                cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
                if (found := len(expected.intersection(map(column_name, cells)))) > best:
                    best, header = found, (number, delimiter, cells)
        if not header:
            raise BadInput(f"{self.path} has no header: its first row must name the columns")
        while not header[2][-1]:
            header[2].pop()
        return header

    def column(self, name: str) -> int | None:
        """The position of a column, if the table has it."""
        found = [i for i, heading in enumerate(self.headings) if column_name(heading) == column_name(name)]
        if len(found) > 1:
            raise BadInput(f"{self.path}, line {self.header_line}: two columns are called {name!r}: remove one")
        return found[0] if found else None

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with its line number, even if it has too few or too many cells."""
        lines = islice(self._lines(), self.header_line, None)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        line, escapes = self.header_line + 1, "'" in self._text
        try:
            for row in reader:
                cells = list(map(str.strip, row))
                # A repeated header comes from joining files.
                if any(cells) and cells != self.headings:
                    yield line, list(map(unescaped, cells)) if escapes else cells
                line = self.header_line + reader.line_num + 1
        except csv.Error:
            problem = "a quote is not closed where its cell ends: close it, and double any quote inside the cell"
            raise BadInput(f"{self.path}, line {line}: {problem}") from None

    def fit(self, cells: list[str]) -> list[str]:
        """Pads or trims a row to one cell per column, and refuses it if that would lose a value."""
        width = len(self.headings)
        if len(cells) == width:
            return cells
        if any(cells[width:]):
            remedy = f"put quotes around a cell that holds {self._delimiter!r}"
            raise BadInput(f"the row has {len(cells)} cells but the header has {width}: {remedy}")
        return (cells + [""] * width)[:width]

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        for line, cells in self.rows():
            try:
                yield line, self.fit(cells)
            except BadInput as error:
                self.complain(line, "", str(error))

    def number(self, cell: str, column: int) -> float | None:
        """The number in a cell, or None if it holds something else."""
        # Where commas separate the cells, the decimal mark is a point unless the column shows otherwise.
        usual = POINT if self._delimiter == "," else None
        return self._choose(cell, column, number_readings, usual, "write numbers like 1234 or 1.2340")

    def date(self, cell: str, column: int) -> datetime | None:
        """The date and time in a cell, or None if it holds something else."""
        return self._choose(cell, column, date_readings, None, "write dates like 2026-12-31 09:30")

    def _choose(
        self, cell: str, column: int, read: Callable[[str], dict[str, T]], usual: str | None, remedy: str
    ) -> T | None:
        """Reads an ambiguous cell by the convention that the unambiguous cells of its column show."""
        readings = read(cell)
        if len(set(readings.values())) < 2:
            return next(iter(readings.values()), None)
        if (column, read) not in self._conventions:
            others = (read(cells[column]) for _, cells in self.rows() if column < len(cells))
            self._conventions[column, read] = {next(iter(other)) for other in others if len(other) == 1}
        conventions = self._conventions[column, read]
        if len(conventions) == 1:
            return readings[next(iter(conventions))]
        if usual and not conventions:
            return readings[usual]
        raise Ambiguous(f"{cell!r} is ambiguous ({' or '.join(readings)}?): {remedy}")

    def complain(self, line: int, column: str, problem: str) -> None:
        self._bad_rows += 1
        if len(self._problems) < PROBLEMS_SHOWN:
            self._problems.append(f"line {line}{f', column {column}' if column else ''}: {problem}")

    @property
    def only_counting(self) -> bool:
        """Whether further complaints will only be counted, so that a caller can skip composing them."""
        return self._bad_rows >= PROBLEMS_SHOWN

    def check(self) -> None:
        """Refuses the table if any row was bad."""
        if self._bad_rows == 1:
            raise BadInput(f"{self.path}, {self._problems[0]}")
        if self._bad_rows:
            more = self._bad_rows - len(self._problems)
            lines = [f"{self.path} has {self._bad_rows:,} bad rows:", *self._problems]
            raise BadInput("\n  ".join([*lines, f"and {more:,} more"] if more else lines))
