"""Copying a whole database: to move it, to back it up or to restore it."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, MetaData, Table, func, inspect, select

from fairgpu.errors import BadInput, FairgpuError, Unavailable
from fairgpu.store import sqlite
from fairgpu.store.migrate import migrate, stored_format
from fairgpu.store.sql import transaction

BATCH = 500
_NOT_DATA = ("alembic_version", "lease")


def copy(source: str, target: str) -> dict[str, int]:
    """Copy one moment of the source, in the format that it has, all or nothing. Returns the rows in each table."""
    with _opened(_source(source), "source") as old:
        found = stored_format(old)
        if found is None:
            raise BadInput("the source is not a fairgpu database. The source comes first, and then the target")
        with _writing(target) as new:
            migrate(new, found)
            tables = MetaData()
            tables.reflect(new, only=lambda name, _: name not in _NOT_DATA)
            return {table.name: _copy_table(table, old, new) for table in tables.sorted_tables}


def format_of(url: str) -> str | None:
    with _opened(_postgres(url), "database") as db:
        return stored_format(db)


def _copy_table(table: Table, old: Connection, new: Connection) -> int:
    for rows in old.execute(select(table).execution_options(yield_per=BATCH)).mappings().partitions():
        new.execute(table.insert(), [dict(row) for row in rows])
    counted = select(func.count()).select_from(table)
    had, has = (db.execute(counted).scalar_one() for db in (old, new))
    if had != has:
        raise FairgpuError(f"table {table.name} has {had} rows, but its copy had {has}, so nothing was kept")
    if new.dialect.name == "postgresql" and (serial := table.autoincrement_column) is not None:
        new.execute(select(func.setval(func.pg_get_serial_sequence(table.name, serial.name), func.max(serial))))
    return has


def _source(place: str) -> Engine:
    if not _is_url(place) and not Path(place).is_file():
        raise BadInput(f"there is no file {place}. Give a SQLite file, or a URL that begins with postgresql://")
    return _postgres(place) if _is_url(place) else sqlite.engine(Path(place), "ro")


@contextmanager
def _writing(target: str) -> Iterator[Connection]:
    if not _is_url(target):
        with _new_file(Path(target)) as draft, _opened(sqlite.engine(draft, "rw"), "target") as db:
            yield db
        return
    with _opened(_postgres(target), "target") as db:
        if tables := inspect(db).get_table_names():
            raise BadInput(f"the target is not empty: it has the table {min(tables)}. Create a new database for it")
        yield db


@contextmanager
def _opened(engine: Engine, role: str) -> Iterator[Connection]:
    """Open one transaction. If that fails, the error calls the database by its `role`."""
    opened = False
    try:
        with transaction(engine) as db:
            inspect(db).get_table_names()  # SQLite opens the file only when it must.
            opened = True
            yield db
    except Unavailable as error:
        if opened:
            raise
        if isinstance(getattr(error.__cause__, "orig", None), sqlite3.DatabaseError):
            raise BadInput(f"cannot open the {role}: {error}. Check that it is a SQLite file you may read") from None
        raise Unavailable(f"cannot open the {role}: {error}. Check its URL, and that PostgreSQL is up") from None
    finally:
        engine.dispose()


@contextmanager
def _new_file(path: Path) -> Iterator[Path]:
    """Yield a private file, which gets its name only once it is complete."""
    for taken in (path, Path(f"{path}-wal")):  # SQLite would apply an old log to the new file.
        if os.path.lexists(taken):
            raise BadInput(f"{taken} exists: name a new file for the target, or move that one away")
    try:
        handle, draft = tempfile.mkstemp(dir=path.parent, prefix=".fairgpu-copy-")
    except OSError as error:
        raise BadInput(f"cannot write to {path.parent}: {error.strerror}. Choose another target") from None
    os.close(handle)
    try:
        yield Path(draft)
        Path(draft).rename(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _is_url(place: str) -> bool:
    """A mistyped URL must not become the name of a file, password and all."""
    return ":/" in place or "password=" in place or place.lower().startswith(("postgres:", "postgresql:"))


def _postgres(url: str) -> Engine:
    from fairgpu.store.postgres import Postgres

    return Postgres(url).engine("fairgpu db copy")
