"""A file outside the database that says what has become of jobs, nodes and tokens. It holds no secret.

A restored backup would otherwise run what was cancelled since, and misread how attempts ended. Each line is the JSON
of one commit, written just after it. catch_up.py applies the lines that a database lacks.
"""

import json
import logging
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from fairgpu.store import records
from fairgpu.store.records import Columns, Writes
from fairgpu.store.schema import FAR_IDS

log = logging.getLogger("fairgpu")
_encode = json.JSONEncoder(separators=(",", ":")).encode

# These columns may name budgets or nodes that the backup does not have. An engine repeats a job's constraints.
_LEFT_OUT = ("budget", "reservation", "within_nodes", "including_nodes")


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._pending: Columns | None = None
        self._failing = False

    def prepare(self, writes: Writes, time: int, commit: int) -> None:
        """Call this before the commit. A step with only saves or readings adds no line, to keep the file small."""
        worth_a_line = writes.notes or writes.nodes or writes.tokens or writes.started or writes.erased
        self._pending = {"time": time, "commit": commit, **_changes(writes, time)} if worth_a_line else None

    def settle(self, commits: int) -> None:
        """Write the prepared line if its commit was made. A failure to write it is only a warning."""
        line, self._pending = self._pending, None
        if line is None or line["commit"] != commits:
            return
        try:
            file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            try:
                data = b"\n" + _encode(line).encode()  # The previous line may be torn.
                while data:
                    data = data[os.write(file, data) :]
                if "tokens" in line or any(job["cancelled"] or job["held"] for *_, job in line.get("jobs", ())):
                    os.fdatasync(file)  # Nothing else records what people have forbidden.
            finally:
                os.close(file)
        except OSError as error:
            if not self._failing:
                log.warning("cannot write the journal", extra={"fields": {"file": self._path, "error": error.strerror}})
            self._failing = True
        else:
            self._failing = False

    def after(self, time: int, commit: int) -> Iterator[Columns]:
        """The lines that are later than that commit, newest first."""
        if not self._path.exists() or not self._path.stat().st_size:
            return
        with self._path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text:
            end = len(text)
            while (start := text.rfind(b"\n", 0, end)) >= 0:
                line = None
                with suppress(ValueError):
                    line = json.loads(text[start:end])
                if line and (line["time"], line["commit"]) <= (time, commit):
                    return
                if line:
                    yield line
                end = start


def _changes(writes: Writes, time: int) -> Columns:
    """New jobs are left out, since a backup has either this commit or none of them."""
    old = {id: record for id, record in writes.jobs.items() if not writes.is_new(record.job)}
    jobs = []
    for (_, progress), run in groupby(enumerate(sorted(old)), lambda at: (at[1] - at[0], _progress(old[at[1]]))):
        ids = [id for _, id in run]
        jobs.append((ids[0], ids[-1], progress))  # An array's tasks mostly change alike.
    attempts = [
        records.attempt_constants(attempt)
        | records.attempt_progress(attempt, old[attempt.job.id])
        | ({"gpu_uuids": writes.started[attempt]} if attempt in writes.started else {})
        for attempt in writes.attempts
        if attempt.job.id in old
    ]
    changes = {
        "last_job": max((id for id in writes.jobs.keys() - old.keys() if id < FAR_IDS), default=0),
        "jobs": jobs,
        "attempts": attempts,
        "erased": writes.erased,
        "nodes": [records.node_row(node, time) for node in writes.nodes],
        "tokens": {token.digest: token.expires for token in writes.tokens.values()},
    }
    return {key: value for key, value in changes.items() if value}


def _progress(record: records.JobRecord) -> Columns:
    progress = records.job_progress(record.job) | {"held_by": record.held_by}
    for column in _LEFT_OUT:
        del progress[column]
    return progress
