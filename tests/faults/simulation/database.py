"""One SQLite file for all seeds, since a migration and cold caches would cost more than a seed does."""

import sqlite3
from contextlib import closing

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
