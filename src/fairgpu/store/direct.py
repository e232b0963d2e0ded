"""Transactions on the driver's own cursor, for the statements that every step runs.

SQLAlchemy still writes the SQL and converts the values. Its `execute` is bypassed: measured on SQLite, that adds a
fifth to the server's CPU time for each submission, and this time limits how fast a sweep can be submitted.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import Any

from sqlalchemy import Dialect, Engine, Executable
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler

from fairgpu.store.sql import failure

Values = Mapping[str, Any]


class Direct:
    def __init__(self, cursor: DBAPICursor, dialect: Dialect) -> None:
        self._cursor, self._dialect = cursor, dialect

    def execute(self, statement: Executable, rows: Sequence[Values]) -> DBAPICursor:
        """Runs the statement once for each row. All rows have the same keys. Result values are not converted."""
        compiled = _compiled(statement, tuple(rows[0]), self._dialect)
        if len(rows) == 1:
            self._cursor.execute(compiled.sql, compiled.parameters(rows[0]))
        else:
            self._cursor.executemany(compiled.sql, [compiled.parameters(row) for row in rows])
        return self._cursor

    def rows(self, query: Executable, **values: Any) -> Iterator[Sequence[Any]]:
        cursor = self.execute(query, [values])
        while rows := cursor.fetchmany(1000):
            yield from rows


class SoleConnection:
    """Stands in for an engine that has only one connection. Its pool would cost as much as a lookup by key does."""

    def __init__(self, engine: Engine) -> None:
        with closing(engine.raw_connection()) as pooled:
            connection: Any = pooled.driver_connection
        self.dialect, self.cursor, self.commit = engine.dialect, connection.cursor, connection.commit
        self.close = self.invalidate = connection.rollback

    def raw_connection(self) -> Any:
        return self


@contextmanager
def direct(engine: Engine | SoleConnection) -> Iterator[Direct]:
    dialect = engine.dialect
    try:
        connection = engine.raw_connection()
        try:
            cursor = connection.cursor()
            if dialect.name == "sqlite":  # The SQLite driver is set up not to begin transactions by itself.
                cursor.execute("BEGIN")
            yield Direct(cursor, dialect)
            cursor.close()
            connection.commit()
        except dialect.loaded_dbapi.Error as error:
            if dialect.is_disconnect(error, connection, None):
                connection.invalidate()
            raise
        finally:
            connection.close()  # The pool rolls back whatever was not committed.
    except (DBAPIError, dialect.loaded_dbapi.Error) as error:
        raise failure(error) from error


class _Compiled:
    def __init__(self, statement: Any, keys: tuple[str, ...], dialect: Dialect) -> None:
        compiler: SQLCompiler = statement.compile(dialect=dialect, column_keys=list(keys), for_executemany=True)
        self.sql = compiler.string
        binds = {name: bind for bind, name in compiler.bind_names.items()}
        self._by_name = compiler.positiontup is None  # The driver decides this.
        self._names = compiler.positiontup or list(binds)
        self._literals = {name: bind.value for name, bind in binds.items() if not bind.required}
        self._converters = [
            (place, convert)
            for place, name in enumerate(self._names)
            if (convert := binds[name].type.dialect_impl(dialect).bind_processor(dialect))
        ]

    def parameters(self, row: Values) -> Any:
        values = list(map(({**self._literals, **row} if self._literals else row).__getitem__, self._names))
        for place, convert in self._converters:
            if (value := values[place]) is not None:  # Most are null, which every type stores as it is.
                values[place] = convert(value)
        return dict(zip(self._names, values, strict=True)) if self._by_name else values


_compiled = lru_cache(maxsize=256)(_Compiled)
