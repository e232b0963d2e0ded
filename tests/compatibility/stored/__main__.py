"""Put a real server through a busy day, and keep what it stored."""

import json
import re
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from fairgpu.executors.local.supervision.records import BOOT as THIS_BOOT
from fairgpu.store.migrate import known_formats
from tests.compatibility.stored import FOLDER, HOME, MACHINE, ROUTES, lab_server, reply, restored
from tests.compatibility.stored.day import CONFIG, Day
from tests.compatibility.stored.stand_in import BOOT

JUDGEMENTS = ("reason", "expected_start")  # of a job: a later release may word or estimate them better


def main():
    target = FOLDER / max(known_formats(), key=int)
    if target.exists():
        raise SystemExit(f"{target} is there already. If that format was never released, delete it first.")
    with TemporaryDirectory() as scratch:
        draft = Path(scratch, "draft")
        live = run_the_day(Path(scratch, "first"), draft)
        server = restored(draft, Path(scratch, "second")).start()
        try:
            replies = {route: reply(server, route) for route in ROUTES}
        finally:
            server.kill()
        assert essence(replies["/v1/jobs"]) == essence(live), "the copy does not read as the server did"
        for job in replies["/v1/jobs"]:
            for key in JUDGEMENTS:
                del job[key]
        (draft / "replies.json").write_text(one_to_a_line(replies))
        shutil.copytree(draft, target)
    print(f"Wrote {target}")


def run_the_day(folder, draft):
    """Returns the jobs as they were when the database was copied."""
    with closing(lab_server(folder, CONFIG).start()) as server:
        day = Day(server)
        try:
            day.run()
            with closing(sqlite3.connect(server.home / "fairgpu.db")) as db, closing(sqlite3.connect("")) as copy:
                db.backup(copy)
                dump = "".join(f"{statement}\n" for statement in copy.iterdump())
            jobs = reply(server, "/v1/jobs")
            day.end_a_job_unseen()
            copy_files(server.home, draft / "home")
        finally:
            day.let_all_end()
    dump = re.sub(r'("local [0-9a-f]{16} )[^"]*', rf"\g<1>{MACHINE}", dump.replace(str(server.home), HOME))
    assert str(folder.parent) not in dump and sys.prefix not in dump
    (draft / "database.sql").write_text(re.sub(r" +\n", "\n", dump))
    (draft / "fairgpu.yaml").write_text(CONFIG)
    return jobs


def copy_files(home, target):
    for pattern in (
        "id",
        "attempts/*/claim",
        "attempts/*/exit",
        "attempts/*/saves",
        "attempts/*/log.*",
        "checkpoints/*/step",
        "snapshots/*/*",
    ):
        for file in home.glob(pattern):
            if data := file.read_bytes():
                (copy := target / file.relative_to(home)).parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(data.replace(THIS_BOOT.encode(), BOOT.encode()))


def essence(jobs):
    return [(job["id"], job["state"], [(a["start"], a["end"], a["outcome"]) for a in job["attempts"]]) for job in jobs]


def one_to_a_line(replies):
    def lines(body):
        if isinstance(body, list):
            return "[\n" + ",\n".join(f"  {json.dumps(item)}" for item in body) + "\n]"
        return "{\n" + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in body.items()) + "\n}"

    return "{\n" + ",\n".join(f"{json.dumps(route)}: {lines(body)}" for route, body in replies.items()) + "\n}\n"


main()
