"""Prints aligned columns. Nothing is cut off: what does not fit the terminal goes on the next line."""

import sys
from collections.abc import Callable, Sequence
from typing import TypeVar
from unicodedata import combining, east_asian_width

import click

from fairgpu.cli.text import COLOURS, exit_if_json, plain, say, terminal_width, wrap

GAP = "  "
NARROWEST_PROSE = 30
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
    *columns, last = ([plain(str(cell)) for cell in column] for column in zip(titles, *rows, strict=True))
    widths = [max(map(_width, set(column))) for column in columns]
    indent = sum(width + len(GAP) for width in widths)
    screen = terminal_width() or sys.maxsize
    beside = screen - indent >= min(NARROWEST_PROSE, max(map(len, last)))
    if not beside:
        indent, last[0] = 2 * len(GAP), ""

    lines = []
    for *cells, text in zip(*map(_aligned, columns, headers, widths), last, strict=True):
        start = GAP.join(cells)
        prose = wrap(text, screen - indent) if text else []
        if beside and prose:
            start += GAP + prose.pop(0)
        lines += [start.rstrip(), *(" " * indent + line for line in prose)]
    lines[0] = click.style(lines[0], bold=True)
    click.echo("\n".join(lines))


def _aligned(column: list[str], header: str, width: int) -> list[str]:
    cells = {text: _cell(text, header, width) for text in set(column)}  # Even a long column has few distinct values.
    return [cells[text] for text in column]


def _cell(text: str, header: str, width: int) -> str:
    padding = " " * (width - _width(text))
    if header in ("STATE", "OUTCOME") and text in COLOURS:
        text = click.style(text, fg=COLOURS[text])
    return padding + text if header.startswith(">") else text + padding


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(c) in "WF" else 1 for c in text if not combining(c))
