"""Numbers, dates and text as spreadsheets around the world write them.

`1,234` and `01/02/2026` each have two readings. These functions give every reading that is
possible, keyed by the convention that it assumes, and the table chooses among them.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta, timezone

POINT, COMMA = "decimal point", "decimal comma"
DAY_FIRST, MONTH_FIRST = "day first", "month first"

_SPACERS = "'\N{RIGHT SINGLE QUOTATION MARK} \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"


def _number_format(mark: str, group: str) -> tuple[re.Pattern[str], dict[int, int | None]]:
    """What a number looks like, and the translation that makes it one that `float` reads."""
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}{_SPACERS}][0-9]{{3}})+|(?=[{mark}][0-9])"
    pattern = rf"[+-]?(?:{whole})(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?"
    return re.compile(pattern), str.maketrans(mark, ".", group + _SPACERS)


_NUMBERS = {POINT: _number_format(".", ","), COMMA: _number_format(",", ".")}

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9:.Z+-]{2,24}")
_MOMENT = re.compile(
    r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?
    (?P<a>[0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/.\s])\s*
    (?P<b>[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,\s]+
    (?P<c>[0-9]{1,4})
    (?:(?:t|,?\s+(?:at\s+)?)
        (?P<hour>[0-9]{1,2})[:.](?P<minute>[0-9]{2})(?:[:.](?P<second>[0-5][0-9](?:[.,][0-9]+)?))?
        \s*(?:(?P<half>[ap])\.?m\.?)?
        \s*(?P<utc>z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hours>[0-9]{1,2}):?(?P<zone_minutes>[0-9]{2})?)?
    )?""",
    re.VERBOSE,
)

_ORDINARY = re.compile(r"\w[\w.+@:/-]*|")
_FORMULA = re.compile(r"['\s]*[=+@-]")


def csv_row(values: Iterable[object]) -> str:
    """Without its line ending. None is an empty cell, and booleans are written as in JSON."""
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
    """Without the apostrophe that `text_cell` puts before a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def number_readings(cell: str) -> dict[str, float]:
    return {
        convention: float(cell.translate(plain))
        for convention, (pattern, plain) in _NUMBERS.items()
        if len(cell) <= 40 and pattern.fullmatch(cell)
    }


def date_readings(cell: str) -> dict[str, datetime]:
    if _ISO.fullmatch(cell):  # the usual spelling, which has a much faster reader
        with suppress(ValueError):
            return dict.fromkeys((DAY_FIRST, MONTH_FIRST), datetime.fromisoformat(cell))
    readings = {}
    if len(cell) <= 60 and (match := _MOMENT.fullmatch(cell.lower())):
        for convention in (DAY_FIRST, MONTH_FIRST):
            with suppress(ValueError, OverflowError):
                readings[convention] = _date(match, convention) + _time_of_day(match)
    return readings


def _date(match: re.Match[str], convention: str) -> datetime:
    a, b, c = match["a"], match["b"], match["c"]
    if a.isdigit() and len(a) == 4:
        year, month, day = a, b, c
    elif not a.isdigit() or (b.isdigit() and convention == MONTH_FIRST and match["mark"] != "."):
        year, month, day = c, a, b
    else:  # nobody who writes dates with dots puts the month first
        year, month, day = c, b, a
    # 26-03-01 could begin or end with its year.
    if len(year) not in (2, 4) or (len(year) == 2 and match["mark"] == "-" and b.isdigit()):
        raise ValueError(year)
    if not month.isdigit():
        month = str([name.startswith(month) for name in _MONTHS].index(True) + 1)
    return datetime(int(year) + (2000 if len(year) == 2 else 0), int(month), int(day), tzinfo=_zone(match))


def _zone(match: re.Match[str]) -> timezone | None:
    if not match["utc"] and not match["sign"]:
        return None
    offset = timedelta(hours=int(match["zone_hours"] or 0), minutes=int(match["zone_minutes"] or 0))
    return timezone(-offset if match["sign"] == "-" else offset)


def _time_of_day(match: re.Match[str]) -> timedelta:
    hour, minute = int(match["hour"] or 0), int(match["minute"] or 0)
    if hour > (12 if match["half"] else 23) or minute > 59:
        raise ValueError(match[0])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] == "p" else 0)
    return timedelta(hours=hour, minutes=minute, seconds=float((match["second"] or "0").replace(",", ".")))
