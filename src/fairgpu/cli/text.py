"""Writing to the terminal. Everything but a job's own output passes through `plain`.

A plain submission needs neither click nor datetime, so they are imported where they are used.
"""

import json
import os
import sys
from collections.abc import Sequence
from functools import cache
from time import gmtime, localtime, strftime
from typing import TextIO

from fairgpu.units import SECOND, format_duration

COLOURS = {
    **dict.fromkeys(("running", "succeeded", "completed", "ready"), "green"),
    **dict.fromkeys(("starting", "stopping", "preempted", "draining", "drained"), "yellow"),
    **dict.fromkeys(("repairing", "checking", "maintenance"), "yellow"),
    **dict.fromkeys(("failed", "lost", "timeout", "down", "broken"), "red"),
    "queued": "cyan",
}
_CODES = {"red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}
_TWO_DIGITS = [f"{number:02}" for number in range(60)]


def plain(text: str) -> str:
    """Spell out control codes, so that one user's text cannot drive another's terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def takes_colour(stream: TextIO | None) -> bool:
    return bool(stream and stream.isatty() and not os.environ.get("NO_COLOR"))


def styled(text: str, colour: str | None = None, bold: bool = False) -> str:
    return (f"\x1b[{_CODES[colour]}m" if colour else "") + "\x1b[1m" * bold + f"{text}\x1b[0m"


def write_line(text: str, stream: TextIO | None) -> None:
    if stream:  # There is none after `2>&-`.
        stream.write(f"{text}\n")
        stream.flush()


def say(line: str = "", colour: str | None = None, *, bold: bool = False) -> None:
    """Print a line of the command's result, on stdout."""
    write_line(styled(plain(line), colour, bold) if takes_colour(sys.stdout) else plain(line), sys.stdout)


def tell(line: str, colour: str | None = None) -> None:
    """Print a remark that is not part of the result, on stderr."""
    write_line(styled(plain(line), colour) if takes_colour(sys.stderr) else plain(line), sys.stderr)


def complain(message: str) -> None:
    for line in f"Error: {message}".split("\n"):
        write_line(plain(line), sys.stderr)


def write_output(data: bytes) -> None:
    """Write a job's own output, byte for byte."""
    while data:  # An unbuffered stdout may take only a part, as when a signal arrives.
        data = data[sys.stdout.buffer.write(data) :]
    sys.stdout.buffer.flush()


def print_json(reply: object) -> None:
    is_long = isinstance(reply, list) and len(reply) > 1000  # Indenting a long list is several times slower.
    write_line(json.dumps(reply, indent=None if is_long else 2), sys.stdout)


def wants_json() -> bool:
    """Whether the command was given --json, which `params.json_option` records."""
    from click import get_current_context

    return bool(get_current_context().meta.get("as_json"))


def exit_if_json(reply: object) -> None:
    """With --json, print the reply and end the command, so that the code which follows only has to print text."""
    if wants_json():
        from click import get_current_context

        print_json(reply)
        get_current_context().exit()


def print_fields(fields: Sequence[tuple[str, str | None]]) -> None:
    """Print aligned labels and values, leaving out the empty ones."""
    shown = [(label, value) for label, value in fields if value]
    indent = max(len(label) for label, _ in shown) + 2
    for label, value in shown:
        paragraph(value, lead=label.ljust(indent))


def paragraph(text: str, lead: str = "") -> None:
    """Print text after `lead`, with a hanging indent if it has to wrap."""
    for number, line in enumerate(wrap(plain(text), (terminal_width() or sys.maxsize) - len(lead))):
        say((" " * len(lead) if number else lead) + line)


def wrap(text: str, width: int) -> list[str]:
    if len(text) <= width:
        return [text]
    import textwrap

    return textwrap.wrap(text, max(width, 20), break_long_words=False, break_on_hyphens=False)


def terminal_width() -> int | None:
    """Return None for a pipe or a file, where each row stays on one line."""
    try:
        return os.get_terminal_size(sys.stdout.fileno()).columns or 80
    except OSError:
        return None


def duration(seconds: float) -> str:
    return format_duration(seconds * SECOND)


def between(start: str, end: str | None = None) -> float:
    """Seconds from one of the API's times to another, or to now."""
    from datetime import datetime

    then = datetime.fromisoformat(start)
    return ((datetime.fromisoformat(end) if end else datetime.now(then.tzinfo)) - then).total_seconds()


def clock(time: str) -> str:
    """Local time, with the date unless it is today."""
    from datetime import date, datetime

    return clock_at(int(datetime.fromisoformat(time).timestamp()), date.today().isoformat())


def clock_at(unix_time: int, today: str) -> str:
    """A table needs thousands of these, so it looks up each day and each quarter of an hour only once."""
    day, second = divmod(unix_time + _utc_offset(unix_time // 900), 86_400)
    minute, shown = f"{_TWO_DIGITS[second // 3600]}:{_TWO_DIGITS[second // 60 % 60]}", _date(day)
    return f"{minute}:{_TWO_DIGITS[second % 60]}" if shown == today else f"{shown} {minute}"


@cache
def _utc_offset(quarter_hour: int) -> int:
    return localtime(quarter_hour * 900).tm_gmtoff


@cache
def _date(day: int) -> str:
    return strftime("%Y-%m-%d", gmtime(day * 86_400))
