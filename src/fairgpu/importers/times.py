"""Moments and lengths of time in a table of jobs."""

import re
from datetime import UTC, datetime, timedelta

from fairgpu.errors import BadInput
from fairgpu.importers.records import BACKWARDS, INSTANT, LOCAL, SECONDS, ZONED, Skip
from fairgpu.tables.table import Ambiguous, Table
from fairgpu.units import DAY, HOUR, LONGEST, MINUTE, SECOND, format_duration, parse_duration

MISSING = frozenset(["", "unknown", "none", "null", "nan", "nat", "n/a", "na", "-", "invalid"])
FIRST_UNIX_TIME, LAST_UNIX_TIME = 10**9, 4 * 10**9  # in 2001 and 2096

_EPOCH, _MS = datetime(1970, 1, 1), timedelta(milliseconds=1)
_UNITS = {"ms|millis|milliseconds": 1, "mins?|minutes": MINUTE, "h|hrs?|hours": HOUR, "days": DAY}


class Times:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._units = [_unit(heading) for heading in table.headings]
        self.clock = ""  # how the first row gave a moment

    def moment(self, cell: str, column: int) -> int | None:
        if cell.lower() in MISSING or (cell == "0" and self.clock == ZONED):
            return None
        clock, moment = self._read_moment(cell, column)
        self.clock = self.clock or clock
        if clock != self.clock:
            raise Ambiguous(f"{cell[:40]!r} differs from the times above it, {self.clock}: write them all one way")
        return moment

    def _read_moment(self, cell: str, column: int) -> tuple[str, int]:
        if len(cell) == 19 and cell[4] == cell[7] == "-" and cell[13] == cell[16] == ":":
            try:  # nearly every date, so it skips the slower checks
                return LOCAL, (datetime.fromisoformat(cell) - _EPOCH) // _MS
            except ValueError:
                pass
        elif len(cell) == 10 and cell.isdecimal() and FIRST_UNIX_TIME <= int(cell) < LAST_UNIX_TIME:
            return ZONED, int(cell) * SECOND
        if not cell.isdigit() and (date := self._table.date(cell, column)):
            if date.tzinfo:
                return ZONED, (date - _EPOCH.replace(tzinfo=UTC)) // _MS
            return LOCAL, (date - _EPOCH) // _MS
        if re.fullmatch(r"[45][0-9]{4}[.,][0-9]{4,}|[0-9][.,][0-9]{1,5}[eE]\+?(09|12)", cell):
            raise Ambiguous(f"{cell!r} looks like a spreadsheet's number for a date: use the file as it was exported")
        number = int(cell) if cell.isdecimal() and len(cell) < 20 else self._table.number(cell, column)
        for unit in (SECOND, 1):
            if number and FIRST_UNIX_TIME <= number * unit / SECOND < LAST_UNIX_TIME:
                return ZONED, round(number * unit)
        if number is None and re.fullmatch(r"([0-9]+[dhms])+", cell):
            return SECONDS, parse_duration(cell)
        if number is None or not 0 <= number * self._units[column] <= LONGEST:
            raise BadInput(f"{cell[:40]!r} is not a time: write it like 2026-12-31 09:30:00, or in Unix seconds")
        return SECONDS, round(number * self._units[column])

    def length(self, cell: str, column: int) -> int | None:
        if cell.lower() in MISSING:
            return None
        number = int(cell) if cell.isdecimal() and len(cell) < 20 else self._table.number(cell, column)
        if number is None:
            return parse_duration(cell)
        if not 0 <= number * self._units[column] <= LONGEST:
            raise BadInput(f"{cell!r} is not a time from 0 to {format_duration(LONGEST)}")
        return round(number * self._units[column])


def _unit(heading: str) -> int:
    """Of the bare numbers in a column: seconds, unless its heading ends with another."""
    if heading.lower() == "timelimitraw":
        return MINUTE
    word = "".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", heading)[-1:]).lower()
    return next((unit for names, unit in _UNITS.items() if re.fullmatch(names, word)), SECOND)


def time_held(start: int | None, end: int | None, elapsed: int | None) -> int | None:
    """How long a run held its GPUs, or None if it still runs and the row does not say for how long.

    The elapsed time is preferred, because it is right across a change of the clocks.
    """
    if start is not None and end is not None:
        clocks_went_back = elapsed is not None and 0 < elapsed == end - start + HOUR
        if end < start and not clocks_went_back:
            raise Skip(BACKWARDS)
        elapsed = end - start if elapsed is None else elapsed
    if start is None and elapsed is None:
        raise BadInput("the row does not say how long the job ran")
    if elapsed == 0:
        raise Skip(INSTANT)
    if elapsed is not None and not 0 < elapsed <= LONGEST:
        raise BadInput(f"a run must last from 0 to {format_duration(LONGEST)}: check its times")
    return elapsed
