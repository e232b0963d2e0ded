"""What a server of each released format left behind, in a folder named for the format.

database.sql   its database
home/          the rest of its state folder: attempts' records, logs, checkpoints and snapshots
fairgpu.yaml   its configuration
replies.json   what the API said of all that

A released folder never changes. `make record-format` adds the one for today's format.
"""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from tests.support.server import Server

FOLDER = Path(__file__).parent
HOME, MACHINE = "/var/lib/fairgpu", "MACHINE-ID"  # these stand for the real ones
ROUTES = (
    "/v1/jobs",
    "/v1/budgets?archived=true",
    "/v1/budget-history",
    "/v1/grants",
    "/v1/requests",
    "/v1/nodes",
    "/v1/repairs",
    "/v1/maintenance",
    "/v1/tokens",
    "/v1/report",
)


def formats():
    return sorted((path.parent for path in FOLDER.glob("*/database.sql")), key=lambda folder: int(folder.name))


def machine_id():
    file = Path("/etc/machine-id")
    return file.read_text().strip() if file.exists() else ""


def lab_server(folder, config):
    program = [sys.executable, "-P", str(FOLDER / "stand_in.py")]
    return Server(folder, config, ("--fake-gpus", "1", "--port", "0"), program)


def restored(stored, folder):
    """A server, not yet started, whose state folder is as that release left it."""
    server = lab_server(folder, (stored / "fairgpu.yaml").read_text())
    shutil.copytree(stored / "home", server.home)
    server.home.chmod(0o700)
    with closing(sqlite3.connect(server.home / "fairgpu.db")) as db:
        db.executescript((stored / "database.sql").read_text().replace(MACHINE, machine_id()))
    return server


def reply(server, route):
    status, body = server.http("GET", route)
    assert status == 200, body
    return body
