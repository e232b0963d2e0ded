"""Sends `kill -9` to the parts of one installation, and counts what it hit."""

import re
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from fairgpu.executors.local.supervision import records
from tests.support.processes import children, send
from tests.support.waiting import eventually

PATIENCE = 180


class Killer:
    """`server` runs under restarter.py. Each method is one kind of blow."""

    def __init__(self, server, postgres, dice, longest_outage):
        self._server, self._postgres, self._dice = server, postgres, dice
        self._longest_outage = longest_outage
        self._kills = Counter()
        self.outages = Counter()
        self.orphaned = set()

    @property
    def kills(self):
        fuses = re.findall("restarter: fuse (.*)", self._server.log)
        return self._kills + Counter(f"server, {where}" for where in fuses)

    def in_migrations(self, times):
        """Start the server on its empty database, and let no life finish the migrations until the last."""
        self._light_fuses(*(f"migration {self._dice.randrange(30)}" for _ in range(times)))
        self._server.start()

    def server_at_work(self):
        self._let_it_work()
        self._kill_server()

    def server_as_it_starts(self):
        self._kill_server()
        time.sleep(self._dice.uniform(0, 0.6))
        self._kill_server()

    def server_at_a_statement(self):
        """Of its start-up or its first steps."""
        burnt = self._server.log.count("restarter: fuse")
        self._light_fuses(f"any {self._dice.randrange(250)}")
        self._kill_server()
        eventually(lambda: self._server.log.count("restarter: fuse") > burnt, PATIENCE)

    def launcher(self):
        self._let_it_work()
        for pid in children(self._life()):
            self._kills["launcher"] += send(pid, signal.SIGKILL)

    def supervisor(self):
        self._let_it_work()
        if found := list(self._supervisors()):
            attempt, pid = self._dice.choice(found)
            self.orphaned.add(attempt)
            self._kills["supervisor"] += send(pid, signal.SIGKILL)

    def supervisor_and_server(self):
        self.supervisor()
        self._kill_server()

    def postgres_backend(self):
        """PostgreSQL answers by ending every session, and replaying its log."""
        self._let_it_work()
        self._kills["PostgreSQL backend"] += send(self._dice.choice(self._postgres.backends()), signal.SIGKILL)

    def postmaster(self):
        self._let_it_work()
        self._postgres.kill()
        self._kills["postmaster"] += 1
        self._postgres.start()

    def postgres_stopped(self):
        self._let_it_work()
        self._postgres.stop()
        self._sit_out("stopped")
        self._postgres.start()

    def postgres_frozen(self):
        self._let_it_work()
        with self._postgres.frozen():
            self._sit_out("frozen")

    def restart(self):
        self._kill_server()
        eventually(self._is_ready, PATIENCE)

    def _sit_out(self, outage):
        self.outages[outage] += 1
        time.sleep(self._dice.uniform(0, self._longest_outage))

    def _light_fuses(self, *fuses):
        draft = self._server.folder / "fuses.draft"
        draft.write_text("\n".join(fuses))
        draft.rename(draft.with_suffix(""))

    def _let_it_work(self):
        eventually(self._is_ready, PATIENCE)
        time.sleep(self._dice.uniform(0, 1.2))

    def _is_ready(self):
        return "event=ready" in self._server.log.rpartition("restarter: exit")[2]

    def _life(self):
        return eventually(lambda: children(self._server.process.pid), PATIENCE)[0]

    def _kill_server(self):
        pid, state = self._life(), "at work" if self._is_ready() else "starting"
        self._kills[f"server, {state}"] += send(pid, signal.SIGKILL)
        eventually(lambda: self._life() != pid, PATIENCE)

    def _supervisors(self):
        for fifo in self._server.home.glob(f"attempts/*/{records.STOP}"):
            pid = records.read(fifo.with_name(records.CLAIM)).get("session")
            with suppress(OSError):
                if pid and Path(f"/proc/{pid}/cwd").samefile(fifo.parent):  # the pid may be a stranger's by now
                    yield tuple(map(int, fifo.parent.name.split("."))), int(pid)
