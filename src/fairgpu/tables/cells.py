"""Numbers, dates and text as spreadsheets around the world write them.

`1,234` and `01/02/2026` each have two readings. These functions return every possible reading, keyed by its
convention, and `Table` chooses among them by looking at the rest of the column.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from functools import lru_cache

POINT, COMMA = "decimal point", "decimal comma"
DAY_FIRST, MONTH_FIRST = "day first", "month first"

_SPACERS = "'\N{RIGHT SINGLE QUOTATION MARK} \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"


def _number_format(mark: str, group: str) -> tuple[re.Pattern[str], dict[int, int | None]]:
    """The pattern of a number with these decimal and thousands marks, and a table that turns it into Python's form."""
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}{_SPACERS}][0-9]{{3}})+|(?=[{mark}][0-9])"
    pattern = rf"[+-]?(?:{whole})(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?"
    return re.compile(pattern), str.maketrans(mark, ".", group + _SPACERS)


_NUMBERS = {POINT: _number_format(".", ","), COMMA: _number_format(",", ".")}

_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9:.Z+-]{2,24}")
# dateutil finds a date in almost anything, such as `1,234` or `1h30m`, and lets a later word override an earlier one.
# So it gets only cells that have a date's three parts and at most one time.
_DATE = re.compile(
    r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?"
    r"(?P<date>(?P<a>[0-9A-Z]+)(?P<mark>[-/. ]) *(?P<b>[0-9A-Z]+)[-/., ]+(?P<c>[0-9]{1,4}))"
    r"(?:(?:T|,? (?:AT )?)(?P<time>[0-9]{1,2}(?:[:.][0-9]{2}){1,2}(?:[.,][0-9]+)?[ A-Z.]*(?:[+-][0-9:]+)?))?"
)

_ORDINARY = re.compile(r"\w[\w.+@:/-]*|")
_FORMULA = re.compile(r"['\s]*[=+@-]")


def csv_row(values: Iterable[object]) -> str:
    """One CSV row, without its line ending. None is an empty cell, and booleans are written as in JSON."""
    return ",".join(map(_cell, values))


def _cell(value: object) -> str:
    if isinstance(value, str):
        return text_cell(value)
    return "" if value is None else str(value).lower()


def text_cell(text: str) -> str:
    """A CSV cell that a spreadsheet will neither run nor split. The csv module would leave a ';' unquoted."""
    if _ORDINARY.fullmatch(text):
        return text
    if _FORMULA.match(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"'


def unescaped(cell: str) -> str:
    """Removes the apostrophe that `text_cell` puts before a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def number_readings(cell: str) -> dict[str, float]:
    return {
        convention: float(cell.translate(plain))
        for convention, (pattern, plain) in _NUMBERS.items()
        if len(cell) <= 40 and pattern.fullmatch(cell)
    }


def date_readings(cell: str) -> dict[str, datetime]:
    if _ISO.fullmatch(cell):  # the usual spelling, which the standard library reads much faster
        with suppress(ValueError):
            return dict.fromkeys((DAY_FIRST, MONTH_FIRST), datetime.fromisoformat(cell))
    if len(cell) <= 60 and (match := _DATE.fullmatch(" ".join(cell.upper().split()))):
        with suppress(ValueError, ArithmeticError):
            clock = _time_of_day(match["time"] or "0:00")
            days = _days(*match.group("date", "a", "mark", "b", "c"))
            return {convention: datetime.combine(day, clock) for convention, day in days.items()}
    return {}


@lru_cache(maxsize=10_000)
def _days(text: str, a: str, mark: str, b: str, c: str) -> dict[str, date]:
    """The readings of a date whose three parts are `a`, `b` and `c`, with `mark` after the first."""
    from dateutil.parser import parse

    year_first, numeric = a.isdigit() and len(a) == 4, a.isdigit() and b.isdigit()
    # A year has two or four digits, and 26-03-01 could begin or end with one.
    if not year_first and len(c) != 4 and (len(c) != 2 or (numeric and mark == "-")):
        return {}
    if year_first or not numeric:
        day, again = (parse(text, default=default).date() for default in (datetime(4, 1, 1), datetime(8, 3, 3)))
        # The two differ if a part is missing. And dateutil would take an impossible day, as in 32 Jan 05, for the year.
        is_right = day == again and day.year % 100 == int(a if year_first else c) % 100
        return dict.fromkeys((DAY_FIRST, MONTH_FIRST), day) if is_right else {}
    # dateutil tries other orders when the one that it was asked for is impossible, so its answers are checked.
    day_first, month_first = parse(text, dayfirst=True).date(), parse(text, dayfirst=False).date()
    readings = {DAY_FIRST: day_first} if (day_first.day, day_first.month) == (int(a), int(b)) else {}
    if mark == ".":  # Nobody who writes dates with dots puts the month first.
        return readings | {MONTH_FIRST: day_first} if readings else {}
    return readings | ({MONTH_FIRST: month_first} if (month_first.month, month_first.day) == (int(a), int(b)) else {})


@lru_cache(maxsize=100_000)
def _time_of_day(text: str) -> time:
    from dateutil.parser import parse

    if "." in text[:3]:  # as in 09.30
        text = re.sub(r"\.(?=[0-9])", ":", text, count=2)
    # dateutil would read UTC+2 as POSIX does, as two hours behind UTC, and the M of P.M. as a zone.
    moment = parse(re.sub(r"(?:UTC|GMT)(?=[+-])|(?<=[APM])\.", "", text), default=datetime.min, tzinfos=_zone)
    if moment.date() != date.min:
        raise ValueError(text)
    return moment.timetz()


def _zone(name: str | None, offset: int | None) -> timezone | None:
    """Refuses an abbreviation such as CST, which stands for several zones."""
    if name and name != "UTC" and offset != 0:
        raise ValueError(name)
    return None if offset is None else timezone(timedelta(seconds=offset))
