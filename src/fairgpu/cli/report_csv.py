"""A report as CSV. A column is named for the keys that lead to its value in the JSON, and is empty where unknown."""

from collections.abc import Iterator, Mapping
from typing import Any, TextIO

from fairgpu.cli.activity import LABELS
from fairgpu.tables.cells import csv_row
from fairgpu.wire import Figures, Report

Row = dict[str, object]
_FIRST = ("since", "until", "budget", "leaf", "removed", "claim", "owed", "received", "spare", "delivered")
# These have their columns even in a period when nothing was measured.
_HARDWARE = (*(f"signals.{name}" for name in LABELS), "measured_gpu_hours", "idle_gpu_hours")
_LAST = ("lost", "lost_funded", "lost_spare")  # They come last, so that a script which counts columns keeps working.


def write_csv(report: Report, file: TextIO) -> None:
    rows = [row for period in report["periods"] or [report] for row in _rows(period)]
    hardware = (f"utilization.{name}" for name in _HARDWARE)
    others = (column for row in rows for column in row if column not in _LAST)
    columns = list(dict.fromkeys([*_FIRST, *hardware, *others, *_LAST]))
    file.write(csv_row(columns) + "\n")
    file.writelines(csv_row(map(row.get, columns)) + "\n" for row in rows)


def _rows(period: Figures) -> Iterator[Row]:
    """The period's own figures, with no budget, and then each budget's."""
    yield dict(_flat({key: value for key, value in period.items() if key not in ("budgets", "pool", "budget")}))
    for path, budget in period["budgets"].items():
        yield {"since": period["since"], "until": period["until"], "budget": path, **dict(_flat(budget))}


def _flat(figures: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in figures.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None and not isinstance(value, list):
            yield prefix + key, value
