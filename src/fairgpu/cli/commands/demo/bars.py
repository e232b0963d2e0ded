"""Bars of GPU time received, against the shares."""

import math
import sys
import time
from typing import NamedTuple

import click

from fairgpu.cli.text import terminal_width
from fairgpu.wire import Budget

WIDTH = 36
ROW_WIDTH = 78
REPRINT_EVERY = 4.0  # seconds, where bars cannot be redrawn in place
COLOURS = ("blue", "magenta", "yellow")


class Row(NamedTuple):
    budget: str
    claim: float
    fraction: float  # of all funded GPU time in the window
    gpus: float


def received(budgets: list[Budget]) -> list[Row]:
    usages = {budget["path"]: budget["pools"][0] for budget in budgets}
    total = sum(usage["used_gpu_hours"] for usage in usages.values()) or 1.0
    return [Row(path, u["claim"], u["used_gpu_hours"] / total, u["gpus"]) for path, u in usages.items()]


class Bars:
    def __init__(self) -> None:
        self._in_place = (terminal_width() or 0) >= ROW_WIDTH
        self._drawn_at = -math.inf

    def draw(self, rows: list[Row], final: bool) -> None:
        if not (self._in_place or final or time.monotonic() - self._drawn_at >= REPRINT_EVERY):
            return
        lines = ["", *(_line(row, colour) for row, colour in zip(rows, COLOURS, strict=True))]
        if self._in_place and self._drawn_at > -math.inf:
            sys.stdout.write(f"\x1b[{len(lines)}A")
        click.echo("\n".join(lines) + "\n" * final)
        self._drawn_at = time.monotonic()


def _line(row: Row, colour: str) -> str:
    full, empty = "█·" if sys.stdout.encoding.lower() == "utf-8" else "#."
    filled, mark = round(row.fraction * WIDTH), round(row.claim * WIDTH)
    cells = [click.style(full, fg=colour)] * filled + [click.style(empty, dim=True)] * (WIDTH - filled)
    cells.insert(mark, "|")
    return f"   {row.budget:>9} {''.join(cells)} {row.fraction:4.0%}  share {row.claim:.0%}  GPUs {row.gpus}"
