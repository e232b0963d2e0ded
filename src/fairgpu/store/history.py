"""Searches all jobs, a page at a time: the unfinished ones by id, and then the others, newest ending first.

A page begins after the last row of the one before, and not at an offset, so it is as quick to read at any depth. All
pages keep the order that held when the first was read, so a job that ends meanwhile is neither missed nor repeated.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, Table, Text, and_, func, or_, select, tuple_, type_coerce

from fairgpu.core.budgets import DEFAULT_TREE
from fairgpu.core.eligibility import Array
from fairgpu.core.model import State
from fairgpu.errors import BadInput
from fairgpu.store import records
from fairgpu.store.reading import TASK_RANK, Reader
from fairgpu.store.records import JobRecord
from fairgpu.store.schema import arrays, jobs
from fairgpu.store.sql import within_branch
from fairgpu.text import caseless

END_STATES = ("succeeded", "failed", "cancelled", "preempted")
MAX_WORDS = 10
_LABEL = re.compile(r"([0-9]{1,18})(?:(_)([0-9]{1,9})?)?")
Condition = ColumnElement[bool]


@dataclass(frozen=True, slots=True)
class Search:
    """A job must meet every condition that is not empty."""

    state: str | None = None  # This is a job's state, or "ended" for any of END_STATES.
    name: str | None = None  # The name contains this, in any letter case.
    words: str | None = None  # Each is the job's id, or is in its name, user or budget.
    user: str | None = None
    budget: str | None = None
    pool: str | None = None
    since: int | None = None  # The job had not ended by then.
    until: int | None = None  # The job ended before then.
    fold: bool = False  # An array is one row, which is there if any of its tasks meets the conditions.

    @property
    def only_ended(self) -> bool:
        return self.state in ("ended", *END_STATES) or self.until is not None


class Place(NamedTuple):
    """A row's place in the list, which runs from the greatest to the least. As text, it is a cursor."""

    as_of: int  # Jobs that ended after this time are ordered as if they were unfinished.
    unfinished: int  # This is 1 or 0.
    key: int  # This is the id of an unfinished job or of its array, and otherwise the time of the end.
    id: int

    def __str__(self) -> str:
        return "-".join(map(str, self))

    @classmethod
    def parse(cls, cursor: str) -> "Place":
        if not (parts := re.fullmatch(r"([0-9]{1,18})-([01])-(-?[0-9]{1,18})-([0-9]{1,18})", cursor)):
            raise BadInput(f"{cursor[:80]!r} is not a cursor: give the one that came with the page before, or none")
        return cls(*map(int, parts.groups()))


class Folded(NamedTuple):
    array: Array
    sample: JobRecord  # If the array has ended, this task has its state.


class Page(NamedTuple):
    rows: list[JobRecord | Folded]
    next: str | None  # This is the cursor of the next page, if there is one.


def find(store: Reader, search: Search, limit: int, cursor: str | None = None) -> Page:
    after = Place.parse(cursor) if cursor else None
    with store.reading() as db:
        as_of = after.as_of if after else db.scalar(select(func.max(jobs.c.ended))) or 0
        query = _Query(search, as_of, _words(store, db, search.words or ""))
        found: list[tuple[Place, bool]] = []
        for unfinished, is_array, part in query.parts(after.key if after and not after.unfinished else as_of):
            key, id = part.selected_columns
            if after and unfinished > after.unfinished:
                continue
            if after and unfinished == after.unfinished:
                part = part.where(tuple_(key, id) < (after.key, after.id))
            if len(found) > limit:  # The page is full, so only rows that come before its end are of any use.
                last = found[limit][0]
                if last.unfinished > unfinished:
                    break
                part = part.where(key >= last.key)
            rows = db.execute(part.order_by(key.desc(), id.desc()).limit(limit + 1))
            found = sorted([*found, *((Place(as_of, unfinished, *row), is_array) for row in rows)], reverse=True)
        shown = found[:limit]
        folded = {place.id: _array_and_sample(db, place.id) for place, is_array in shown if is_array}
    ids = [folded[place.id][1] if is_array else place.id for place, is_array in shown]
    by_id = {record.job.id: record for record in store.jobs(ids)}
    return Page(
        [
            Folded(folded[place.id][0], by_id[id]) if is_array else by_id[id]
            for (place, is_array), id in zip(shown, ids, strict=True)
            if id in by_id  # Slurm may just have given its number to another job.
        ],
        str(shown[-1][0]) if len(found) > limit else None,
    )


@dataclass(frozen=True, slots=True)
class _Query:
    search: Search
    as_of: int
    words: list[Condition]

    def parts(self, newest: int) -> Iterator[tuple[int, bool, Select[Any, Any]]]:
        """Yield each part of the list: whether it is unfinished, whether it is of arrays, and its keys and ids.

        Arrays are read from their own table, so that the size of an array does not slow a page. No end on the page
        is later than `newest`.
        """
        search = self.search
        single = [*self._conditions(jobs.c.owner), *([jobs.c.array_id.is_(None)] if search.fold else [])]
        # The empty text keeps SQLite from looking for an array's tasks in the index of all that a user has run.
        of_task = self._conditions(jobs.c.owner + "")
        matches = select(jobs.c.id).where(jobs.c.array_id == arrays.c.id, *of_task).exists()
        open_array = arrays.c.ended.is_(None) | (arrays.c.ended > self.as_of)

        if not search.only_ended:
            open_job = jobs.c.ended.is_(None) | (jobs.c.ended > self.as_of)
            yield 1, False, select(func.coalesce(jobs.c.array_id, jobs.c.id), jobs.c.id).where(open_job, *single)
            if search.fold:
                yield 1, True, select(arrays.c.id + 0, arrays.c.id).where(open_array, matches)
        elif search.fold:  # Among ended jobs, an unfinished array stands where its latest end would.
            ends = select(func.max(jobs.c.ended + 0).label("at"), jobs.c.array_id).group_by(jobs.c.array_id)
            ends = ends.where(jobs.c.array_id.in_(select(arrays.c.id).where(open_array)), *of_task)
            yield 0, True, select(*ends.where(jobs.c.ended + 0 <= self.as_of).subquery().c)
        if search.state in (None, "ended", *END_STATES):
            # SQLite starts in an index from only one of several bounds, so it is given the tightest.
            latest = newest if search.until is None else min(newest, search.until)
            yield 0, False, self._ended(jobs, latest).where(*single)
            if search.fold:
                past = self._ended(arrays, newest)
                if search.state in END_STATES:  # The array's counts spare reading its tasks.
                    past = past.where(type_coerce(arrays.c.ends, Text).contains(f'"{search.state}"'))
                yield 0, True, past.where(matches)

    def _ended(self, table: Table, latest: int) -> Select[Any, Any]:
        query = select(table.c.ended, table.c.id).where(table.c.ended <= latest)
        return query if self.search.since is None else query.where(table.c.ended >= self.search.since)

    def _conditions(self, owner: ColumnElement[str]) -> list[Condition]:
        search, found = self.search, list(self.words)
        if search.state:
            found.append(jobs.c.state.in_(END_STATES if search.state == "ended" else [search.state]))
        if search.name:
            found.append(_named(search.name))
        if search.user:
            found.append(owner == search.user)
        if search.budget:
            found.append(within_branch(jobs.c.budget, search.budget))
        if search.pool:
            found.append(jobs.c.pool == search.pool)
        if search.since is not None:
            found.append(func.coalesce(jobs.c.ended, search.since) >= search.since)
        if search.until is not None:
            found.append(jobs.c.ended + 0 < search.until)
        return found


def _named(text: str) -> Condition:
    return jobs.c.caseless_name.contains(caseless(text), autoescape=True)


def _words(store: Reader, db: Connection, text: str) -> list[Condition]:
    """Users and budgets are matched here, since a database may know the letter cases only of ASCII."""
    if not (words := caseless(text).split()):
        return []
    if len(words) > MAX_WORDS:
        raise BadInput(f"a search may have {MAX_WORDS} words, not {len(words)}: leave some out")
    owners = {*users(db), *db.scalars(select(jobs.c.owner).where(jobs.c.ended.is_(None)).distinct())}
    paths = [budget.path for budget in (store.budgets() or DEFAULT_TREE).everything()]
    found = []
    for word in words:
        # A job's budget may have left the tree.
        either = [_named(word), *_labelled(word), jobs.c.budget.icontains(word, autoescape=True)]
        for column, names in (jobs.c.owner, owners), (jobs.c.budget, paths):
            if matching := [name for name in names if word in caseless(name)]:
                either.append((column + "").in_(matching))
        found.append(or_(*either))
    return found


def _labelled(word: str) -> list[Condition]:
    """7 is a job or an array, 7_ an array, and 7_3 a task."""
    if not (label := _LABEL.fullmatch(word)):
        return []
    id, is_array, index = label.groups()
    if index:
        return [and_(jobs.c.array_id == int(id), jobs.c.array_index == int(index))]
    return [jobs.c.array_id == int(id), *([] if is_array else [jobs.c.id == int(id)])]


def names_tasks(words: str) -> bool:
    """Whether a search asks for tasks, as 7_3 and 7_ do. Folding would hide them."""
    return any((label := _LABEL.fullmatch(word)) and label[2] for word in words.split())


def users(db: Connection) -> list[str]:
    """Everyone who has a job that has ended. This hops through an index, where DISTINCT would read all of it."""
    first = select(func.min(jobs.c.owner)).where(jobs.c.ended.is_not(None))
    found: list[str] = []
    while (name := db.scalar(first.where(jobs.c.owner > found[-1]) if found else first)) is not None:
        found.append(name)
    return found


def _array_and_sample(db: Connection, id: int) -> tuple[Array, int]:
    array = records.read_array(db.execute(select(arrays).where(arrays.c.id == id)).one())
    tasks = select(jobs.c.id).where(jobs.c.array_id == id)
    if array.ended is not None and array.state is not State.SUCCEEDED:
        tasks = tasks.order_by(jobs.c.state != array.state.value, jobs.c.id)
    return array, db.execute(tasks.limit(1)).scalar_one()


def tasks(store: Reader, array: int, state: str | None, offset: int, limit: int) -> list[JobRecord]:
    """Some of an array's tasks: those that failed first, and those that succeeded last."""
    query = select(jobs.c.id).where(jobs.c.array_id == array, *([jobs.c.state == state] if state else []))
    with store.reading() as db:
        ids = db.scalars(query.order_by(TASK_RANK, jobs.c.array_index).offset(offset).limit(limit)).all()
    return sorted(store.jobs(ids), key=lambda record: ids.index(record.job.id))
