"""Prints aligned columns. Nothing is cut off: what does not fit the terminal goes on the next line."""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import Any, TypeVar
from unicodedata import combining, east_asian_width

from fairgpu.cli.text import COLOURS, exit_if_json, plain, say, styled, takes_colour, terminal_width, wrap, write_line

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
    screen, in_colour = terminal_width() or sys.maxsize, takes_colour(sys.stdout)
    beside = screen - indent >= min(NARROWEST_PROSE, max(map(len, last)))
    if not beside:
        indent, last[0] = 2 * len(GAP), ""

    aligned = map(partial(_aligned, in_colour=in_colour), columns, headers, widths)
    starts = map(GAP.join, zip(*aligned, strict=True))
    room, lines = screen - indent, []
    for start, text in zip(starts, last, strict=True):
        if not text or (beside and len(text) <= room):
            lines.append(f"{start}{GAP}{text}".rstrip())
        else:
            prose = wrap(text, room)
            first = start + GAP + prose.pop(0) if beside and prose else start
            lines += [first.rstrip(), *(" " * indent + line for line in prose)]
    if in_colour:
        lines[0] = styled(lines[0], bold=True)
    write_line("\n".join(lines), sys.stdout)


def _plain(column: Sequence[Any]) -> list[str]:
    """This and the next two functions take a whole column at a time, since a queue may have ten thousand rows."""
    try:
        whole = "".join(set(column))
    except TypeError:
        whole = "".join(column := list(map(str, column)))
    return list(column if whole.isprintable() else map(plain, column))


def _widest(column: list[str]) -> int:
    texts = set(column)
    return max(map(len if "".join(texts).isascii() else _width, texts))


def _aligned(column: list[str], header: str, width: int, in_colour: bool) -> Iterable[str]:
    colours = COLOURS if in_colour and header in COLOURED else {}
    if not colours and "".join(column).isascii():
        return map(str.rjust if header.startswith(">") else str.ljust, column, repeat(width))
    cells = {text: _cell(text, header, width, colours.get(text)) for text in set(column)}
    return map(cells.__getitem__, column)


def _cell(text: str, header: str, width: int, colour: str | None) -> str:
    padding = " " * (width - _width(text))
    if colour:
        text = styled(text, colour)
    return padding + text if header.startswith(">") else text + padding


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(c) in "WF" else 1 for c in text if not combining(c))
