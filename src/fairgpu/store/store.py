"""The database as its one writer holds it. Once another server has taken over, this one's commits fail."""

import logging
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine, Row, bindparam, func, select

from fairgpu.errors import FairgpuError, Unavailable
from fairgpu.store.catch_up import catch_up
from fairgpu.store.direct import direct
from fairgpu.store.journal import Journal
from fairgpu.store.migrate import migrate
from fairgpu.store.reading import Reader
from fairgpu.store.records import Site, Writes
from fairgpu.store.schema import FAR_IDS, jobs, server, tokens
from fairgpu.store.sql import last_id, transaction
from fairgpu.store.writing import statements

log = logging.getLogger("fairgpu")

_OURS = server.update().where(server.c.epoch == bindparam("ours"))
_FENCE = _OURS.where(server.c.commits == bindparam("known")).values(commits=server.c.commits + 1)
_STILL_OURS = select(server.c.epoch).where(server.c.epoch == bindparam("ours"))
_BY_KEY = select(func.coalesce(jobs.c.array_id, jobs.c.id)).where(
    jobs.c.idempotency_key == bindparam("key"), jobs.c.owner == bindparam("owner")
)


class Deposed(FairgpuError):
    """Another server has taken this database over."""

    def __init__(self) -> None:
        super().__init__("another server has taken over the database, and the running jobs with it")


class ClockMark(NamedTuple):
    """What a clock needs to carry on from where the last one stopped."""

    time: int = 0
    boot_id: str = ""
    boot_time: int = 0


class Counters(NamedTuple):
    commits: int  # This count shows whether a doubtful commit happened.
    last_job_id: int
    last_token_id: int


class Store(Reader):
    """One thread writes, and any thread may use the methods of Reader."""

    def __init__(self, writer: Engine, reader: Engine, must_lead: Callable[[], None] = lambda: None) -> None:
        """Migrate the database and take it over. From here on, whoever held it before can no longer write.

        `must_lead` raises Unavailable whenever another server might have done the same, or its files are gone.
        Any thread may call it.
        """
        super().__init__(reader)
        self._writer, self.must_lead = writer, must_lead
        with transaction(writer) as db:
            migrate(db)
            if not db.execute(server.update().values(epoch=server.c.epoch + 1)).rowcount:
                first = {"installation": secrets.token_hex(4), "epoch": 1, "commits": 0, "job_ids_above": 0}
                db.execute(server.insert(), first | ClockMark()._asdict())
            row = db.execute(select(server)).one()
            must_lead()  # The row is locked during this check, so a later leader gets a later epoch.
        self._commits: int = row.commits
        self.installation: str = row.installation
        self.epoch: int = row.epoch
        self.last_mark = ClockMark(row.time, row.boot_id, row.boot_time)
        self._journal: Journal | None = None

    def keep_journal(self, path: Path) -> None:
        """Write a journal from now on, after catching up with it in case this database is a restored backup."""
        self._journal = Journal(path)
        with transaction(self._writer) as db:
            row = self._own_row(db, lock=True)
            if (changed := catch_up(db, self._journal.after(row.time, row.commits))) is not None:
                log.warning("the database was restored, and has caught up", extra={"fields": {"jobs": changed}})
                row = self._own_row(db)
        self._commits, self.last_mark = row.commits, self.last_mark._replace(time=row.time)

    def close(self) -> None:
        self._reader.dispose()
        self._writer.dispose()

    def commit(self, writes: Writes, mark: ClockMark) -> None:
        """Write all or nothing. After `Unavailable` it is not known which."""
        if self._journal:
            self._journal.prepare(writes, mark.time, self._commits + 1)
        with direct(self._writer) as db:
            if not db.execute(_FENCE, [{"ours": self.epoch, "known": self._commits, **mark._asdict()}]).rowcount:
                if not db.execute(_STILL_OURS, [{"ours": self.epoch}]).fetchall():
                    raise Deposed
                raise Unavailable("the database is not as this server left it: was it rolled back?")
            for statement, rows in statements(writes, mark.time):
                if rows:
                    db.execute(statement, rows)
        self._commits += 1
        if self._journal:
            self._journal.settle(self._commits)

    def settle(self) -> None:
        """Wait out a doubtful commit, which may still be under way, so that what is read next is final."""
        self.must_lead()
        with transaction(self._writer) as db:
            self._commits = self._own_row(db, lock=True).commits
        if self._journal:
            self._journal.settle(self._commits)

    def skip_job_ids(self, last: int) -> None:
        """Make sure that every new job has an id above `last`."""
        with transaction(self._writer) as db:
            db.execute(_OURS.where(server.c.job_ids_above < last), {"ours": self.epoch, "job_ids_above": last})

    def move_to(self, site: Site) -> None:
        with transaction(self._writer) as db:
            db.execute(_OURS, {"ours": self.epoch, "site": site})

    def counters(self) -> Counters:
        with transaction(self._reader) as db:
            row = self._own_row(db)  # Without this check, a successor's commit might pass for ours.
            numbered_here = (jobs.c.id < FAR_IDS) | (row.job_ids_above >= FAR_IDS)
            last_job = db.scalar(select(func.max(jobs.c.id)).where(numbered_here)) or 0
            last_token = last_id(db, tokens)
        return Counters(row.commits, max(last_job, row.job_ids_above), last_token)

    def job_with_key(self, owner: str, key: str) -> int | None:
        """Only the writing thread may call this. It uses the writer's connection, whose page cache survives commits."""
        with direct(self._writer) as db:
            found = db.execute(_BY_KEY, [{"key": key, "owner": owner}]).fetchall()
        return int(found[0][0]) if found else None

    def _own_row(self, db: Connection, *, lock: bool = False) -> Row[Any]:
        row = db.execute(select(server).with_for_update() if lock else select(server)).one()
        if row.epoch != self.epoch:
            raise Deposed
        return row
