"""Opening a SQLite file so that a commit survives a power cut."""

import os
import sqlite3
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import Engine, QueuePool, StaticPool, create_engine, event

_MAGIC = b"SQLite format 3\0"


def engines(path: Path) -> tuple[Engine, Engine]:
    """Return a writer and a reader. There is one writing connection: with two, some SQLite versions corrupt the WAL."""
    file = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)  # Jobs' environments are secret, and the WAL copies this mode.
    if os.pread(file, len(_MAGIC), 0) == _MAGIC and not uses_wal(file):
        # This file is a restored backup. The WAL belongs to the file that it replaced, and would corrupt it.
        wal_of(path).unlink(missing_ok=True)
    os.close(file)

    # secure_delete=FAST would leave most of a large environment on the free pages.
    durable = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")
    writer = engine(path, "rw", *durable, poolclass=StaticPool)
    return writer, engine(path, "rw", "query_only=ON", poolclass=QueuePool, max_overflow=-1)


def engine(path: Path, mode: Literal["ro", "rw"], *pragmas: str, **pooling: Any) -> Engine:
    """Open a file that exists. With a mode, SQLite makes no new file in the place of one that is missing."""

    def connect() -> sqlite3.Connection:
        uri = f"{path.absolute().as_uri()}?mode={mode}"
        connection = sqlite3.connect(uri, uri=True, check_same_thread=False, isolation_level=None)
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    made = create_engine("sqlite://", creator=connect, hide_parameters=True, **pooling)
    # Left to itself, the driver keeps reads and schema changes out of transactions.
    event.listen(made, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return made


def wal_of(path: Path) -> Path:
    return Path(f"{path.resolve()}-wal")


def uses_wal(file: int) -> bool:
    """Whether the file's header says that it uses a WAL. A server's database does, and a backup does not."""
    return os.pread(file, 1, 18) == b"\2"
