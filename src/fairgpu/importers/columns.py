"""Finds the column of a table that holds each field."""

import re
from collections.abc import Mapping, Sequence

from fairgpu.errors import BadInput, did_you_mean
from fairgpu.tables.table import Table, column_name

_DISPENSABLE = ("state", "partition", "tag")
_TOTALS = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def find_columns(table: Table, names: Mapping[str, Sequence[str]], chosen: Mapping[str, str]) -> dict[str, int]:
    """The position of each field that the table has: the column chosen for it, or the first with a usual name.

    A chosen heading that the table lacks is passed over, because it may be meant for another file.
    """
    headings = set(map(column_name, table.headings))
    found = {field: heading for field, heading in chosen.items() if column_name(heading) in headings}
    free = headings - set(map(column_name, found.values()))
    for field, usual in names.items():
        if field not in found and (name := next((each for each in usual if column_name(each) in free), None)):
            found[field] = name
    columns = {}
    for field, name in found.items():
        first, *repeats = (i for i, heading in enumerate(table.headings) if column_name(heading) == column_name(name))
        if not repeats or _agree(table, [first, *repeats]):
            columns[field] = first
        elif field not in _DISPENSABLE:
            problem = f"two columns are called {name!r}, and they differ: remove or rename one"
            raise BadInput(f"{table.path}, line {table.header_line}: {problem}")
    return columns


def _agree(table: Table, columns: list[int]) -> bool:
    """`sinfo -o %all` prints the partition twice, once with a star on the default one."""
    rows = (cells for _, cells in table.rows() if len(cells) == len(table.headings))
    return all(len({cells[i].strip(" *") for i in columns}) == 1 for cells in rows)


def require_headings(lacks: str, headings: Sequence[str], chosen: Mapping[str, str]) -> None:
    for field, heading in chosen.items():
        if column_name(heading) not in map(column_name, headings):
            hint = did_you_mean(heading, [heading[:80] for heading in headings])
            raise BadInput(f"{lacks} column {heading!r} for --column {field}. {hint}")


def is_totals(cells: list[str]) -> bool:
    """Whether a row is the sum that a spreadsheet's user puts below a table."""
    return bool(_TOTALS.fullmatch(cells[0].strip()))
