"""A table as Slurm's commands print it: with any delimiter and no quoting, or in fixed-width columns."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from fairgpu.errors import BadInput
from fairgpu.tables.table import MAX_TITLE_LINES, Table, column_name

_RULE = re.compile(r" *-{2,}( +-+)+\s*")
_DELIMITER = re.compile(r"[A-Za-z]([^\w\s]+)[A-Za-z]")


class PrintedTable(Table):
    """Its cells keep their leading spaces, by which Slurm shows the depth of an account."""

    _spans: list[tuple[int, int]]  # of the columns, if they have fixed widths

    @property
    def is_csv(self) -> bool:
        return not self._spans and self._delimiter in (",", ";", "\t", "|")

    def _find_header(self, expected: set[str]) -> tuple[int, str, list[str]]:
        self._spans = []
        lines = list(islice(self._lines(), MAX_TITLE_LINES + 2))
        candidates = []
        with suppress(BadInput):
            candidates.append(super()._find_header(expected))
        for number, line in enumerate(lines, 1):
            if _RULE.fullmatch(line) and (above := "".join(lines[: number - 1]).rstrip()):
                self._spans = [match.span() for match in re.finditer("-+", line)]
                return above.count("\n") + 1, "", [cell.strip() for cell in self._cut(above.rpartition("\n")[2])]
            if match := _DELIMITER.search(line):
                candidates.append((number, match[1], line.strip().removesuffix(match[1]).split(match[1])))
            candidates.append((number, " ", line.split()))
        return max(candidates, key=lambda header: len(expected.intersection(map(column_name, header[2]))))

    def name_columns(self, delimiter: str, headings: list[str]) -> None:
        """Supplies the headings of a table that has no header."""
        self.header_line, self._delimiter, self.headings = 0, delimiter, headings

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        for number, line in islice(enumerate(self._lines(), 1), self.header_line, None):
            cells = self._cut(line) if self._spans else self._split(line.rstrip("\n"))
            is_rule = self._spans and _RULE.fullmatch(line)
            if any(map(str.strip, cells)) and not self._is_header(cells) and not is_rule:
                yield number, cells

    def _is_header(self, cells: list[str]) -> bool:
        """Whether a row repeats the header, as happens when files are concatenated."""
        if len(cells) < 2 or cells[0].strip() != self.headings[0]:
            return False
        return [cell.strip() for cell in cells[: len(self.headings)]] == self.headings

    def _split(self, line: str) -> list[str]:
        if self._delimiter == " ":
            return line.split()
        if '"' in line and len(self._delimiter) == 1:  # it may have passed through a spreadsheet
            with suppress(csv.Error):
                return next(csv.reader([re.sub(r'(?<=[,;|]) +"', '"', line)], delimiter=self._delimiter, strict=True))
        return line.split(self._delimiter)

    def _cut(self, line: str) -> list[str]:
        """Slurm pads by bytes, but an editor may have aligned the columns by characters since."""
        for text in (line.encode().decode("latin-1"), line):
            if (
                not any(text[end : end + 1].strip() for _, end in self._spans)
                and not text[self._spans[-1][1] :].strip()
            ):
                cells = [text[start:end].rstrip() for start, end in self._spans]
                return cells if text == line else [cell.encode("latin-1").decode(errors="replace") for cell in cells]
        return [line]

    def fit(self, cells: list[str]) -> list[str]:
        if len(cells) == 1 < len(self.headings):
            raise BadInput("the row is not divided into columns as the header is")
        return super().fit(cells)

    def mend(self, cells: list[str], free_text: list[int], plausible: Callable[[list[str]], bool]) -> list[str]:
        """Like `fit`, but rejoins free text, such as a job's name, that contains the delimiter. Refuses a short row."""
        width = len(self.headings)
        if len(cells) == width:
            return cells
        if len(cells) > width:
            shorter = cells if cells[-1].strip() else cells[:-1]  # the row may end with a delimiter
            options = [] if any(map(str.strip, cells[width:])) else [cells[:width]]
            for row in (cells, shorter) if self._delimiter != "," else ():  # commas would split the resources too
                extra = len(row) - width + 1
                options += [[*row[:i], self._delimiter.join(row[i : i + extra]), *row[i + extra :]] for i in free_text]
            if mended := next(filter(plausible, options), None):
                return mended
        raise BadInput(f"the row has {len(cells):,} cells but the header has {width}")
