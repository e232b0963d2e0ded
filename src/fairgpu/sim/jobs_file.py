"""jobs.csv: the jobs of a scenario."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any

from fairgpu.core.budgets import BudgetTree
from fairgpu.core.policy import Policy
from fairgpu.errors import BadInput, did_you_mean
from fairgpu.files import read_table_text
from fairgpu.tables.table import Table
from fairgpu.units import (
    AT_NOTICE,
    LONGEST,
    SECOND,
    count,
    format_duration,
    from_centigpus,
    parse_duration,
    parse_saves,
    to_centigpus,
)

MAX_BYTES = 256 << 20
MAX_JOBS = 2_000_000
MAX_TEXT = 200
MAX_WHOLE = 1_000_000_000
REQUIRED = ("id", "submit", "budget", "user", "nodes", "gpus", "duration", "min_runtime")
OPTIONAL = ("tag", "pool", "priority", "saves")

_OFFSET, _LOCAL, _ZONED = "a time since the start", "a date without a time zone", "a date with a time zone"
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@dataclass(frozen=True, slots=True)
class SimJob:
    id: str
    submit: int
    budget: str
    user: str
    pool: str
    nodes: int
    gpus: float  # The GPUs on each node are an int, unless they are a fraction of one GPU.
    duration: int
    min_runtime: int
    tag: str = ""
    priority: int = 0
    saves: int | None = AT_NOTICE


def load_jobs(
    path: Path,
    pools: Mapping[str, Sequence[int]],
    budgets: BudgetTree,
    policy: Policy,
    warn: Callable[[str], None],
    saves: int = AT_NOTICE,
) -> tuple[SimJob, ...]:
    """Every job in the file, by time of submission.

    `pools` gives the GPUs of each node in each pool, and `saves` is for the jobs that do not say when they save.
    """
    table = Table(path, read_table_text(path, MAX_BYTES), REQUIRED)
    reader = _RowReader(table, pools, budgets, policy, saves)
    jobs = []
    for rows, (line, cells) in enumerate(table, 1):
        if rows > MAX_JOBS:
            raise BadInput(f"{path} has more than the limit of {MAX_JOBS:,} jobs: simulate a shorter period")
        try:
            jobs.append(reader.job(cells))
        except _BadCell as error:
            table.complain(line, *error.args)
    table.check()
    if not jobs:
        raise BadInput(f"{path} has no jobs: add a row below the header")
    if len(pools) > 1 and table.column("pool") is None:
        warn(
            f"{path} has no 'pool' column, so each job goes to the first of the {len(pools)} pools that can hold it, "
            "and the others may stand idle. Add the column, or give the groups of nodes one 'pool'."
        )
    jobs.sort(key=attrgetter("submit"))
    if reader.clock == _OFFSET:
        _refuse_day_numbers(table)
    else:
        _start_at_zero(jobs, path)
    return tuple(jobs)


def _refuse_day_numbers(table: Table) -> None:
    """A spreadsheet may save a date as its days since 1900, which would pass for seconds."""
    column, suspect = table.column("submit") or 0, None
    for line, cells in table:
        if not (days := re.fullmatch(r"[45][0-9]{4}([.,][0-9]+)?", cells[column])):
            return
        if len(days[1] or "") > 4:  # Nobody gives seconds more finely than a millisecond.
            suspect = suspect or (line, cells[column])
    if suspect:
        remedy = "format the column as dates, or write the unit 's' if these are seconds"
        table.complain(suspect[0], "submit", f"{suspect[1]!r} looks like a spreadsheet's number for a date: {remedy}")
        table.check()


def _start_at_zero(jobs: list[SimJob], path: Path) -> None:
    first, last = jobs[0], jobs[-1]
    if last.submit - first.submit > LONGEST:
        apart = f"more than {format_duration(LONGEST)} apart"
        raise BadInput(f"{path}: jobs {first.id!r} and {last.id!r} are submitted {apart}: check their dates")
    for i, job in enumerate(jobs):  # The list is changed in place, so that a long history is never held twice.
        jobs[i] = replace(job, submit=job.submit - first.submit)


class _BadCell(Exception):
    """Its arguments are the column and the problem."""


class _RowReader:
    def __init__(
        self, table: Table, pools: Mapping[str, Sequence[int]], budgets: BudgetTree, policy: Policy, saves: int
    ) -> None:
        self._usual_saves = saves
        self._table, self._pools, self._budgets, self._policy = table, pools, budgets, policy
        self._columns = {name: i for name in (*REQUIRED, *OPTIONAL) if (i := table.column(name)) is not None}
        if missing := [name for name in REQUIRED if name not in self._columns]:
            raise BadInput(
                f"{table.path}, line {table.header_line}: the header has no {' or '.join(map(repr, missing))} column. "
                f"It needs {', '.join(REQUIRED)}"
            )
        self._spellings = {"budget": _spellings(budget.path for budget in budgets), "pool": _spellings(pools)}
        self._ids: set[str] = set()
        self.clock = ""  # This is how the first row gave its time of submission.
        # Most columns repeat a few values. Remembering them saves time, and lets jobs share one copy.
        remember = lru_cache(maxsize=10_000)
        readers: dict[str, Callable[[str], Any]] = {
            "id": self._id,
            "submit": self._submit,
            "budget": remember(self._budget),
            "user": remember(_name),
            "nodes": remember(lambda cell: self._whole(cell, "nodes", 1)),
            "gpus": remember(self._gpus),
            "duration": lambda cell: self._duration(cell, "duration"),
            "min_runtime": remember(self._min_runtime),
            "tag": remember(lambda cell: cell and _name(cell)),
            "pool": remember(lambda cell: cell and self._known(cell, "pool")),
            "priority": remember(lambda cell: self._whole(cell or "0", "priority", -MAX_WHOLE)),
            "saves": remember(self._saves),
        }
        self._readers = [(name, i, readers[name]) for name, i in self._columns.items()]
        self._place = remember(self._pool_for)

    def job(self, cells: list[str]) -> SimJob:
        fields: dict[str, Any] = {"saves": self._usual_saves}
        try:
            for name, i, read in self._readers:
                fields[name] = read(cells[i])
        except BadInput as error:
            raise _BadCell(name, str(error) if cells[i] else "the cell is empty: fill it in") from None
        fields["pool"] = self._place(fields.get("pool", ""), fields["budget"], fields["nodes"], fields["gpus"])
        return SimJob(**fields)

    def _id(self, cell: str) -> str:
        if _name(cell) in self._ids:
            raise BadInput(f"an earlier row has the id {cell!r}: give each job its own")
        self._ids.add(cell)
        return cell

    def _submit(self, cell: str) -> int:
        if not cell.isdigit() and (date := self._table.date(cell, self._columns["submit"])):
            clock = _ZONED if date.tzinfo else _LOCAL
            submit = round(date.replace(tzinfo=date.tzinfo or UTC).timestamp() * SECOND)
        else:
            try:
                clock, submit = _OFFSET, self._duration(cell, "submit")
            except BadInput as error:
                raise BadInput(
                    f"{error}. This column takes a time since the start, or a date like 2026-12-31"
                ) from None
        self.clock = self.clock or clock
        if clock != self.clock:
            raise BadInput(f"{cell!r} is {clock}, but the first row has {self.clock}: write them all one way")
        return submit

    def _known(self, cell: str, noun: str) -> str:
        spellings = self._spellings[noun]
        if name := spellings.get(cell) or spellings.get(cell.lower()):
            return name
        hint = "" if self._table.only_counting else did_you_mean(cell, list(dict.fromkeys(spellings.values())))
        raise BadInput(f"the scenario has no {noun} {cell[:80]!r}. {hint}")

    def _budget(self, cell: str) -> str:
        path = self._known(cell, "budget")
        if children := self._budgets.children(path):
            raise BadInput(f"{path!r} has budgets below it: charge the job to one, such as {children[0].path!r}")
        return path

    def _whole(self, cell: str, column: str, least: int) -> int:
        number = self._table.number(cell, self._columns[column])
        if number is None or not least <= number <= MAX_WHOLE or number % 1:
            raise BadInput(f"{cell[:40]!r} is not a whole number from {least:,} to {MAX_WHOLE:,}")
        return int(number)

    def _gpus(self, cell: str) -> float:
        number = self._table.number(cell, self._columns["gpus"])
        if number is None or not 0 < number < MAX_WHOLE:
            raise BadInput(f"{cell[:40]!r} is not a whole number from 1 to {MAX_WHOLE:,}, or a fraction such as 0.5")
        return from_centigpus(to_centigpus(number))

    def _duration(self, cell: str, column: str) -> int:
        if len(cell) < 9 and cell.isdecimal():  # Nearly every cell is a plain number, and skips the slower checks.
            return int(cell) * SECOND
        seconds = self._table.number(cell, self._columns[column])
        if seconds is None:
            return parse_duration(cell)
        if seconds < 0:
            raise BadInput(f"{cell!r} is negative: a time must be 0 or more")
        if seconds * SECOND > LONGEST:
            raise BadInput(f"{cell!r} seconds is longer than the limit of {format_duration(LONGEST)}")
        return round(seconds * SECOND)

    def _min_runtime(self, cell: str) -> int:
        min_runtime, cap = self._duration(cell, "min_runtime"), self._policy.max_min_runtime
        if min_runtime > cap:
            raise BadInput(
                f"{cell!r} is above the cap of {format_duration(cap)}: lower it, or raise the policy's max_min_runtime"
            )
        return min_runtime

    def _saves(self, cell: str) -> int | None:
        if cell[:1].isdigit() and (span := self._duration(cell, "saves")):
            return span
        return parse_saves(cell) if cell else self._usual_saves

    def _pool_for(self, pool: str, path: str, nodes: int, gpus: float) -> str:
        try:
            to_centigpus(gpus, nodes)
        except BadInput as error:
            raise _BadCell("gpus", str(error)) from None
        for budget in self._budgets.lineage(path):
            if budget.max_gpus is not None and nodes * gpus > budget.max_gpus:
                limit = f"{budget.path!r} has max_gpus {budget.max_gpus}"
                raise _BadCell("gpus", f"{count(nodes * gpus, 'GPU')} can never fit: {limit}. Ask for fewer")
        room = {name: sum(size >= gpus for size in self._pools[name]) for name in ([pool] if pool else self._pools)}
        for name, large_enough in room.items():
            if large_enough >= nodes:
                return name
        if most := max(room.values()):
            where = f"pool {pool!r} has only" if pool else "no pool has more than"
            raise _BadCell("nodes", f"{nodes:,} nodes can never fit: {where} {most:,} with {count(gpus, 'GPU')}")
        largest = max(max(self._pools[name]) for name in room)
        raise _BadCell("gpus", f"{gpus:,} GPUs per node can never fit: the largest node has {largest}. Use more nodes")


def _name(cell: str) -> str:
    if not 0 < len(cell) <= MAX_TEXT or _CONTROL.search(cell):
        raise BadInput(f"{cell[:40]!r} must be at most {MAX_TEXT} printable characters, on one line")
    return cell


def _spellings(names: Iterable[str]) -> dict[str, str]:
    """Each name under its own spelling, and in lower case unless that could mean another name too."""
    exact = {name: name for name in names}
    lowered = Counter(name.lower() for name in exact)
    return {name.lower(): name for name in exact if lowered[name.lower()] == 1} | exact
