"""Transactions whose every failure is an Unavailable, and pieces of SQL that several tables need."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from sqlalchemy import ColumnElement, Connection, Engine, Executable, Table, bindparam, func, select
from sqlalchemy.exc import DBAPIError

from fairgpu.errors import Unavailable
from fairgpu.store.records import Columns

# Each statement runs once for each of its rows, and so perhaps not at all.
Statements = Iterator[tuple[Executable, list[Columns]]]


def within_branch(budget: ColumnElement[str], path: str) -> ColumnElement[bool]:
    """Whether a column names that budget, or one below it. LIKE would ignore case."""
    return func.substr(budget + "/", 1, len(path) + 1) == path + "/"


def last_id(db: Connection, table: Table) -> int:
    return db.scalar(select(func.max(table.c.id))) or 0


def replacing(table: Table, rows: list[Columns]) -> Statements:
    """Write each row, in place of any that has its id."""
    if rows:
        delete, insert = _delete_and_insert(table)
        yield delete, [{"of": row["id"]} for row in rows]
        yield insert, rows


@cache
def _delete_and_insert(table: Table) -> tuple[Executable, Executable]:
    """Return the same objects each time, so that they are compiled only once."""
    return table.delete().where(table.c.id == bindparam("of")), table.insert()


@contextmanager
def transaction(engine: Engine) -> Iterator[Connection]:
    try:
        with engine.begin() as connection:
            yield connection
    except DBAPIError as error:
        raise failure(error) from error


def failure(error: Exception) -> Unavailable:
    cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
    return Unavailable(f"the database failed: {cause}")
