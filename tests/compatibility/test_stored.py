"""Today's server on what each released format left behind."""

import fcntl
import json
import os
import re
import select
import signal
import sqlite3
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import get_args

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

import fairgpu.controller.lab  # noqa: F401  This adds the features' tables to the schema.
from fairgpu import FairgpuError, wire
from fairgpu.store import schema, sqlite
from fairgpu.store.copy import copy
from fairgpu.store.migrate import known_formats
from fairgpu.store.store import Store
from fairgpu.units import AT_NOTICE
from tests.compatibility.stored import FOLDER, formats, reply, restored

each_format = pytest.mark.parametrize("stored", formats(), ids=lambda folder: f"format {folder.name}")
ENDINGS = {"stopping": "cancelled", "still running": "cancelled", "ends unseen": "failed"}  # the others succeed


def as_far_as(recorded, today):
    """Today's reply, less the keys that were added since."""
    if isinstance(recorded, dict) and isinstance(today, dict):
        return {key: as_far_as(recorded[key], today[key]) for key in recorded if key in today}
    if isinstance(recorded, list) and isinstance(today, list) and len(recorded) == len(today):
        return list(map(as_far_as, recorded, today))
    return recorded if isinstance(recorded, float) and today == pytest.approx(recorded) else today


class ReleasedSupervisor:
    """Plays a supervisor that outlived an upgrade. Its file names and keys are spelt out, since they may not change."""

    def __init__(self, folder, stack):
        self.folder, self._files = folder, stack.enter_context(ExitStack())
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        (folder / "claim").write_text(f"boot={self._boot}\nsession=0\noutput=pipe:[0]\nstarted={self._stamp()}\n")
        fcntl.flock(self._open(folder, os.O_RDONLY), fcntl.LOCK_EX)
        for name in ("stop", "news"):
            os.mkfifo(folder / name)
        self._stops, _ = (self._open(folder / name, os.O_RDWR) for name in ("stop", "news"))

    def obey_a_stop(self):
        assert select.select([self._stops], [], [], 60)[0] and os.read(self._stops, 1000).endswith(b"\n")
        (self.folder / "exit.draft").write_text(f"code=42\nnoticed=yes\nmessage=\nat={self._stamp()}\n")
        (self.folder / "exit.draft").rename(self.folder / "exit")
        self._files.close()

    def _open(self, path, flags):
        self._files.callback(os.close, fd := os.open(path, flags))
        return fd

    def _stamp(self):
        return f"{self._boot} {time.clock_gettime(time.CLOCK_BOOTTIME)} {time.time()}"


@each_format
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_all_reads_as_it_did_and_the_work_carries_on(stored, database, tmp_path, request):
    replies = json.loads((stored / "replies.json").read_text())
    jobs = {job["name"]: job for job in replies["/v1/jobs"]}
    server = restored(stored, tmp_path)
    if database == "postgres":
        url = request.getfixturevalue("postgres").new_database()
        copy(str(server.home / "fairgpu.db"), url)
        (server.home / "fairgpu.db").unlink()
        server.options += ["--database", url]

    with ExitStack() as stack:
        survivor = ReleasedSupervisor(server.home / f"attempts/{jobs['still running']['id']}.1", stack)
        stack.callback(server.start().kill)  # no job of this day outlasts a moment
        for route, recorded in replies.items():
            assert as_far_as(recorded, reply(server, route)) == recorded, route
        client = server.client()

        def output(name):
            return b"".join(client.logs(jobs[name]["id"]))

        assert output("failed") == b"no data\n" * 2

        server.process.send_signal(signal.SIGUSR1)
        client.cancel(jobs["still running"]["id"])
        survivor.obey_a_stop()
        for name in ("held", "held by an administrator"):
            client.release(jobs[name]["id"])
        unfinished = [job for job in replies["/v1/jobs"] if not job["ended"]]
        ended = {job["id"]: client.wait(job["id"], 90) for job in unfinished}
        assert {id: job["state"] for id, job in ended.items()} == {
            job["id"]: ENDINGS.get(job["name"], "succeeded") for job in unfinished
        }

        def attempts(name):
            return [(each["outcome"], each["exit_code"]) for each in ended[jobs[name]["id"]]["attempts"]]

        assert (attempts("still running"), attempts("ends unseen")) == ([("cancelled", 42)], [("failed", 3)])
        assert (attempts("starting"), attempts("gang")) == ([("completed", 0)], [("lost", None), ("completed", 0)])
        assert [output(name) for name in ("gang", "snapshot", "script")] == [b"resumed\n", b"frozen\n", b"scripted\n"]
        assert "resubmitted" not in jobs or output("resubmitted") == b"resumed\n"
        assert client.submit(["true"], budget="vision", hold=True)["id"] > max(ended)


@each_format
def test_it_migrates_to_todays_schema(stored, tmp_path):
    writer, reader = sqlite.engines(restored(stored, tmp_path).home / "fairgpu.db")
    with closing(Store(writer, reader)), reader.connect() as db:
        assert compare_metadata(MigrationContext.configure(db), schema.metadata) == []


def test_todays_format_is_kept_with_rows_in_every_table_and_jobs_in_every_state():
    newest = formats()[-1]
    assert newest.name == max(known_formats(), key=int), "Keep a sample of the new format: `make record-format`"
    filled = set(re.findall(r'^INSERT INTO "(\w+)"', (newest / "database.sql").read_text(), re.MULTILINE))
    assert filled == {*schema.metadata.tables, "alembic_version"}
    jobs = json.loads((newest / "replies.json").read_text())["/v1/jobs"]
    assert {job["state"] for job in jobs} == set(get_args(wire.State))


@pytest.mark.parametrize(
    ("number", "why"), [("999", "newer than this fairgpu: upgrade fairgpu"), ("8", "from before the first release")]
)
def test_a_database_of_an_unknown_format_is_refused_and_left_as_it_is(tmp_path, number, why):
    file = restored(formats()[0], tmp_path).home / "fairgpu.db"
    with closing(sqlite3.connect(file, isolation_level=None)) as db:
        db.execute("UPDATE alembic_version SET version_num = ?", [number])
        before, engines = list(db.iterdump()), sqlite.engines(file)
        with pytest.raises(FairgpuError, match=f"format {number}, which is {why}"):
            Store(*engines)
        assert list(db.iterdump()) == before
    for engine in engines:
        engine.dispose()


def test_after_the_migration_to_format_10_only_shells_save_and_nothing_was_lost(tmp_path):
    with closing(Store(*sqlite.engines(restored(FOLDER / "9", tmp_path).home / "fairgpu.db"))) as store:
        records = store.jobs_since(0)
    assert {(record.payload.terminal, record.job.saves) for record in records} == {(True, AT_NOTICE), (False, None)}
    assert {(attempt.saved, attempt.lost) for record in records for attempt in record.attempts} == {(None, 0)}


def test_the_tasks_of_an_array_in_format_9_still_know_all_its_indices(tmp_path):
    with closing(Store(*sqlite.engines(restored(FOLDER / "9", tmp_path).home / "fairgpu.db"))) as store:
        arrays = store.unfinished_arrays()
        assert arrays and [store.payload(store.tasks(each)[-1]).indices for each in arrays] == [
            each.indices for each in arrays
        ]


def test_todays_format_is_kept_with_what_an_engine_reports(tmp_path):
    with closing(Store(*sqlite.engines(restored(formats()[-1], tmp_path).home / "fairgpu.db"))) as store:
        watched, barred, declined = (store.job(id).job for id in (101, 102, 103))
        assert store.governed() == ["old"] and store.history_until() and store.task_ids(100)[3] > schema.FAR_IDS
    assert watched.watched and watched.attempt.uneven and watched.attempt.governed_since and barred.barred
    assert declined.refusal and declined.request.within > declined.request.including > set()
