"""One SQLite file for all seeds, since a migration and cold caches would cost more than a seed does."""

import sqlite3
from contextlib import closing, contextmanager

from fairgpu.store import sqlite
from fairgpu.store.store import Store


class Database:
    def __init__(self, folder):
        path = folder / "fairgpu.db"
        self.writer, self.reader = sqlite.engines(path)
        with closing(self.writer.raw_connection()) as connection:
            connection.execute("PRAGMA synchronous=OFF")
        Store(self.writer, self.reader)
        self._own = sqlite3.connect(path, isolation_level=None)
        self._own.row_factory = sqlite3.Row
        self._own.execute("PRAGMA synchronous=OFF")
        self._empty = sqlite3.connect(":memory:")
        self._own.backup(self._empty)

    def reset(self):
        self._empty.backup(self._own)

    def rows(self, query, *values):
        """What is committed, read without the store."""
        return self._own.execute(query, values).fetchall()

    def row(self, query, *values):
        return next(iter(self.rows(query, *values)), None)

    def close(self):
        for engine in (self.reader, self.writer):
            engine.dispose()
        self._own.close()
        self._empty.close()


class Watched:
    """An engine that tells its server of each turn in a transaction, and so lets it fail there."""

    def __init__(self, engine, server):
        self._engine, self._server, self.dialect = engine, server, engine.dialect

    @contextmanager
    def begin(self):
        self._server.begin()
        with self._engine.begin() as connection:
            transaction = _Transaction(connection.connection, self._server)
            yield connection
            transaction.prepare()
        transaction.conclude()

    def raw_connection(self):
        self._server.begin()
        return _Transaction(self._engine.raw_connection(), self._server)


class _Transaction:
    def __init__(self, connection, server):
        self._connection, self._server, self.cursor = connection, server, connection.cursor
        self._changes = connection.total_changes
        self._wrote = self._committed = False

    def prepare(self):
        self._wrote = self._connection.total_changes > self._changes
        if self._wrote:
            self._server.before_commit()

    def conclude(self):
        (self._server.after_commit if self._wrote else self._server.after_reading)()

    def commit(self):
        self.prepare()
        self._connection.commit()
        self._committed = True

    def close(self):
        self._connection.close()
        if self._committed:
            self.conclude()
