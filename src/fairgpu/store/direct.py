"""Transactions on the driver's own cursor, for the statements that every step runs.

SQLAlchemy still writes the SQL, converts the values and pools the connections. Only its `execute` is bypassed: measured
on SQLite, that adds a fifth to the server's CPU time for each submission (2.2 ms against 1.8), and this time limits how
fast a sweep can be submitted.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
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


@contextmanager
def direct(engine: Engine) -> Iterator[Direct]:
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
        self._order = compiler.positiontup  # This is None if the driver takes values by name.
        self._literals = {name: bind.value for bind, name in compiler.bind_names.items() if not bind.required}
        self._converters = {
            name: convert
            for bind, name in compiler.bind_names.items()
            if (convert := bind.type.dialect_impl(dialect).bind_processor(dialect))
        }

    def parameters(self, row: Values) -> Any:
        values = {**self._literals, **row}
        for name, convert in self._converters.items():
            if (value := values[name]) is not None:  # Most are null, which every type stores as it is.
                values[name] = convert(value)
        return values if self._order is None else list(map(values.__getitem__, self._order))


_compiled = lru_cache(maxsize=256)(_Compiled)
