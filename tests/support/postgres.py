"""A PostgreSQL of the tests' own, on loopback."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.needs import lacking
from tests.support.ports import reserved_port
from tests.support.processes import children, is_alive, send
from tests.support.waiting import eventually

PASSWORD = "p%40ss-hunter3"  # as written in a URL


class PostgresServer:
    """Skips the test where PostgreSQL is missing, except in CI, where that is a failure."""

    def __init__(self, disk=None):
        initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
        if initdb is None:
            lacking("PostgreSQL is missing: apt install postgresql")
        self._bin, self._names = Path(initdb).resolve().parent, itertools.count()
        # pytest's folders are closed to other users, and a disk is slow to delete so many files.
        memory = "/dev/shm" if shutil.disk_usage("/dev/shm").free > 2 << 30 else None
        self._folder = Path(tempfile.mkdtemp(prefix="fairgpu-postgres-", dir=disk or memory))
        self._as = {"cwd": self._folder}
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(self._folder, "postgres")
            self._as |= {"user": "postgres", "extra_groups": []}
        self.port = reserved_port()
        (self._folder / "password").write_text(PASSWORD.replace("%40", "@"))
        options = "-D data -U admin --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run([initdb, *options.split()], check=True, stdout=subprocess.DEVNULL, **self._as)
        self.start()
        self.sql(f"CREATE ROLE fairgpu LOGIN PASSWORD '{PASSWORD.replace('%40', '@')}'")

    def start(self):
        command = [self._bin / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        log = self._folder / "log"
        with log.open("w") as file:
            self._process = subprocess.Popen(command, stdout=file, stderr=file, **self._as)
        eventually(lambda: "ready to accept" in log.read_text() or self._process.poll() is not None, timeout=60)
        assert self._process.poll() is None, log.read_text()

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait(60)

    def kill(self):
        """The others follow the first process, and no new one can start until they have."""
        others = self._hold_still()
        self._process.kill()
        self._process.wait(60)
        eventually(lambda: not any(map(is_alive, others)), timeout=60)

    def backends(self):
        return eventually(lambda: children(self._process.pid))

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self, options=""):
        """The URL of an empty database, for its owner, who is no superuser."""
        name = f"test{next(self._names)}"
        self.sql(f"CREATE DATABASE {name} OWNER fairgpu {options}")
        return self._url("fairgpu", name)

    def sql(self, statement, url=None):
        with psycopg.connect(url or self._url("admin", "postgres"), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    @contextmanager
    def frozen(self):
        """It keeps its connections, and answers on none."""
        pids = [self._process.pid, *self._hold_still()]
        try:
            for pid in pids:
                send(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in pids:
                send(pid, signal.SIGCONT)

    def _hold_still(self):
        """Stop the first process, so that it makes no more, and list the others. After a crash there may be none."""
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)
        return children(self._process.pid)

    def _url(self, user, name):
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{self.port}/{name}"
