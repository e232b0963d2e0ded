"""Prints aligned columns. Nothing is cut off: what does not fit the terminal goes on the next line."""

import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import TypeVar
from unicodedata import combining, east_asian_width

import click

from fairgpu.cli.text import COLOURS, exit_if_json, plain, say, terminal_width, wrap

GAP = "  "
NARROWEST_PROSE = 30
COLOURED = ("STATE", "OUTCOME")
T = TypeVar("T")


def print_list(items: list[T], headers: Sequence[str], row: Callable[[T], Sequence[object]], empty: str) -> None:
    """Print a list as JSON, as a table, or as the sentence `empty` if the table would have no rows."""
    exit_if_json(items)
    if items:
        print_table(headers, [row(item) for item in items])
    else:
        say(empty)


def print_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A header that starts with ">" aligns its column right. The last column is prose, and may wrap."""
    titles = [header.removeprefix(">") for header in headers]
    *columns, last = map(_plain, zip(titles, *rows, strict=True))
    widths = [_widest(column) for column in columns]
    indent = sum(width + len(GAP) for width in widths)
    screen = terminal_width() or sys.maxsize
    beside = screen - indent >= min(NARROWEST_PROSE, max(map(len, last)))
    if not beside:
        indent, last[0] = 2 * len(GAP), ""

    starts = map(GAP.join, zip(*map(_aligned, columns, headers, widths), strict=True))
    room, lines = screen - indent, []
    for start, text in zip(starts, last, strict=True):
        if not text or (beside and len(text) <= room):
            lines.append(f"{start}{GAP}{text}".rstrip())
        else:
            prose = wrap(text, room)
            first = start + GAP + prose.pop(0) if beside and prose else start
            lines += [first.rstrip(), *(" " * indent + line for line in prose)]
    lines[0] = click.style(lines[0], bold=True)
    click.echo("\n".join(lines))


def _plain(column: Sequence[object]) -> list[str]:
    """This and the next two functions take a whole column at a time, since a queue may have ten thousand rows."""
    texts = list(map(str, column))
    return texts if "".join(texts).isprintable() else list(map(plain, texts))


def _widest(column: list[str]) -> int:
    return max(map(len if "".join(column).isascii() else _width, column))


def _aligned(column: list[str], header: str, width: int) -> Iterable[str]:
    if header not in COLOURED and "".join(column).isascii():
        return map(str.rjust if header.startswith(">") else str.ljust, column, repeat(width))
    cells = {text: _cell(text, header, width) for text in set(column)}
    return map(cells.__getitem__, column)


def _cell(text: str, header: str, width: int) -> str:
    padding = " " * (width - _width(text))
    if header in COLOURED and text in COLOURS:
        text = click.style(text, fg=COLOURS[text])
    return padding + text if header.startswith(">") else text + padding


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(c) in "WF" else 1 for c in text if not combining(c))
