"""Which of the servers of one PostgreSQL database leads.

The leader renews a lease, which expires by the database's clock. The leader's own count of it starts earlier, when it
asks, so it stops acting before anyone else can begin. A lock would not do: a frozen leader would keep it.

Nobody waits out the lease of a process that it can see to be gone, so a restart after a crash is quick.

The lease only elects. What keeps a deposed leader from writing is the epoch that each commit checks.
"""

import hashlib
import logging
import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, Row, text

from fairgpu.errors import Unavailable
from fairgpu.store.postgres import Postgres
from fairgpu.store.sql import transaction

log = logging.getLogger("fairgpu")

TERM = 8.0  # A lease lasts for this many seconds.
RENEW_EVERY = TERM / 8
# After an outage every lease has expired, so a standby waits this long to let the leader renew first.
LAST_CHANCE = TERM * 3 / 8
LOOK_EVERY = 0.2

# No migration makes this table, and it must never change: every release reads it before it may migrate.
_CREATE = """
    DO $$ BEGIN
        PERFORM pg_advisory_xact_lock(hashtext('fairgpu'));
        IF to_regclass('lease') IS NULL THEN
            CREATE TABLE lease (id text PRIMARY KEY, holder text, expires timestamptz NOT NULL);
            INSERT INTO lease VALUES (left(md5(random()::text), 12), NULL, '-infinity');
        END IF;
    END $$
"""
_LOOK = "SELECT id, holder, expires < clock_timestamp() AS expired FROM lease"
_RENEW = "UPDATE lease SET holder = :me, expires = clock_timestamp() + :term * interval '1s' WHERE holder = :me"
_TAKE = f"{_RENEW} OR holder = :gone OR expires < clock_timestamp()"
_RELEASE = "UPDATE lease SET holder = NULL, expires = '-infinity' WHERE holder = :me"
_DISCONNECT = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = :application AND datname = current_database() AND usename = session_user
        AND EXISTS (SELECT FROM lease WHERE holder = :me)
"""


class Lease:
    def __init__(self, database: Postgres) -> None:
        self.lost = False  # Another server has taken the lease for good.
        self._database = database
        self._me = f"process {os.getpid()} on {socket.gethostname()} ({_pid_space()}-{secrets.token_hex(4)})"
        self._until = 0.0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="lease", daemon=True)
        # Each statement commits by itself, so a process that freezes holds no lock on the lease.
        self.engine = database.engine("fairgpu lease", level="AUTOCOMMIT", silence=LAST_CHANCE)
        self._run(_CREATE)
        self.id: str = self._run(_LOOK)[0].id  # This tells the database from any other, even from its own copies.
        self._application = f"fairgpu {self.id}"

    def acquire(self, give_up: Callable[[], bool], check: Callable[[], None]) -> bool:
        """Wait to be the leader. `check` is called just before, and may raise."""
        free_at: float | None = None
        logged = None
        while not give_up():
            try:
                (lease,) = self._run(_LOOK)
                free_at = (free_at or _now() + LAST_CHANCE) if lease.expired else None
                gone = lease.holder if _is_gone(lease.holder) else None
                if lease.holder in (None, self._me, gone) or (free_at and free_at <= _now()):
                    check()
                    if self._take(gone):
                        return True
                status = {"leader": lease.holder}
            except Unavailable as error:
                free_at, status = None, {"error": str(error)}
            if status != logged:
                log.log(logging.WARNING if "error" in status else logging.INFO, "standby", extra={"fields": status})
                logged = status
            time.sleep(LOOK_EVERY)
        return False

    def must_hold(self) -> None:
        if self.lost or _now() >= self._until:
            raise Unavailable("this server has lost touch with its database, and another may be the leader by now")

    def engines(self) -> tuple[Engine, Engine]:
        """Return the writer and the reader for the leader's store. The next leader ends their connections."""
        return self._database.engines(self._application)

    def time(self) -> int:
        """Unix milliseconds, by the one clock that all the servers share."""
        return int(self._run("SELECT extract(epoch FROM clock_timestamp()) * 1000")[0][0])

    def close(self) -> None:
        """Release the lease, so that a standby can take over at once."""
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()
            self._until = 0.0
            with suppress(Unavailable):
                self._run(_RELEASE)
        self.engine.dispose()

    def _take(self, gone: str | None) -> bool:
        if not self._extend(_TAKE, gone=gone):
            return False
        self._run(_DISCONNECT, application=self._application)  # The last leader may be frozen inside a transaction.
        self._thread.start()
        return True

    def _keep(self) -> None:
        in_touch = True
        while not self.lost and not self._closing.wait(RENEW_EVERY):
            try:
                self.lost = not self._extend(_RENEW)
            except Unavailable as error:
                if in_touch:
                    log.error("cannot renew the lease", extra={"fields": {"error": str(error)}})
                in_touch = False
            else:
                if not in_touch:
                    log.info("the database is back")
                in_touch = True

    def _extend(self, statement: str, **values: object) -> bool:
        asked = _now()
        granted = bool(self._run(f"{statement} RETURNING holder", term=TERM, **values))
        if granted:
            self._until = asked + TERM
        return granted

    def _run(self, statement: str, **values: object) -> list[Row[Any]]:
        with transaction(self.engine) as db:
            result = db.execute(text(statement), {"me": self._me, **values})
            return list(result) if result.returns_rows else []


def _pid_space() -> str:
    """Return a name that two processes share only if they see the same pids."""
    try:
        boot, namespace = Path("/proc/sys/kernel/random/boot_id").read_text(), Path("/proc/self/ns/pid").readlink()
    except OSError:
        return secrets.token_hex(6)
    return hashlib.sha256(f"{socket.gethostname()} {boot} {namespace}".encode()).hexdigest()[:12]


def _is_gone(holder: str | None) -> bool:
    if neighbour := re.fullmatch(rf"process (\d+) on .* \({_pid_space()}-\w+\)", holder or ""):
        try:
            os.kill(int(neighbour[1]), 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


def _now() -> float:
    # Unlike the monotonic clock, this one counts while the machine is suspended.
    return time.clock_gettime(time.CLOCK_BOOTTIME)
