"""Checks of the state folder and what is in it."""

import os
import pwd
import shutil
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from fairgpu.cli import permissions
from fairgpu.cli.commands.doctor.installation import Installation, Verdicts, ok, problem, skipped, warning
from fairgpu.client.address import SERVER_ACCOUNT, SOCKET
from fairgpu.errors import FairgpuError
from fairgpu.executors.local.launcher_client import USERS
from fairgpu.server import mounts
from fairgpu.units import format_size

OLDEST_SQLITE = (3, 25, 0)  # Window functions need this version.
FULL, NEARLY_FULL = 256 << 20, 5 << 30
_RESTORE = "Stop the server, and restore a backup as docs/operating.md describes."


def folder(setup: Installation) -> Verdicts:
    if not (home := setup.home):
        return
    if setup.multi_user:
        if hidden := permissions.hidden_by([home.parent]):
            yield problem(f"Users cannot reach {home}, because {hidden} is closed.", "Set another FAIRGPU_HOME.")
        if loose := permissions.writable_by_others([home.parent]):
            yield problem(f"Not only root can change {loose}, and so replace {home}.", "Set another FAIRGPU_HOME.")
    if (kind := mounts.network_kind(home)) and not _uses_postgres(setup):
        yield problem(f"{home} is on {kind}, where locks and SQLite are not safe.", f"{mounts.remedy(home)}.")
    if not home.exists():
        yield ok(f"{home} does not exist yet. The server will make it.")
        return
    yield from _shared_modes(home) if setup.multi_user else _private_modes(home, setup.on_slurm)
    yield ok(f"{home} and its socket have the right owners and modes.")


def _private_modes(home: Path, shares_socket: bool) -> Verdicts:
    if home.stat().st_mode & (0o006 if shares_socket else 0o007):
        yield warning(f"{home} is open to other accounts.", f"Run `chmod {711 if shares_socket else 700} {home}`.")
    for path in [home / "fairgpu.db"] if shares_socket else [home / SOCKET, home / "fairgpu.db"]:
        if path.exists() and path.stat().st_mode & 0o007:
            yield problem(f"{path} is open to other accounts.", f"Run `chmod 600 {path}`.")


def _shared_modes(home: Path) -> Verdicts:
    server = home.stat().st_uid
    with suppress(KeyError):
        server = pwd.getpwnam(SERVER_ACCOUNT).pw_uid
    wanted = {
        home: (server, 0o711),
        home / SOCKET: (server, 0o666),
        home / "fairgpu.db": (server, 0o600),
        home / "snapshots": (server, 0o700),
        home / "attempts": (server, 0o711),
        home / USERS: (0, 0o711),
    }
    with suppress(OSError):  # Only root may list these folders.
        wanted |= {own: (int(own.name), 0o700) for own in (home / USERS).iterdir() if own.name.isdecimal()}
    for path, (owner, mode) in wanted.items():
        with suppress(FileNotFoundError):
            found = path.lstat()
            if found.st_uid != owner:
                yield problem(f"{path} belongs to uid {found.st_uid}.", f"Run `chown -h {owner} {path}`.")
            elif stat.S_IMODE(found.st_mode) != mode:
                yield problem(f"{path} has mode {stat.S_IMODE(found.st_mode):o}.", f"Run `chmod {mode:o} {path}`.")


def disk(setup: Installation) -> Verdicts:
    if not setup.home:
        return
    place = next(path for path in (setup.home, *setup.home.parents) if path.exists())
    free = shutil.disk_usage(place).free
    message = f"{format_size(free)} is free on the disk of {setup.home}."
    remedy = "Make room, or set a shorter `retention`. On a full disk no job is accepted or started."
    yield problem(message, remedy) if free < FULL else warning(message, remedy) if free < NEARLY_FULL else ok(message)


def sqlite_version(setup: Installation) -> Verdicts:
    if not setup.home or _uses_postgres(setup):
        return
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        yield problem(
            f"This Python has SQLite {sqlite3.sqlite_version}, which is too old.",
            f"Use a Python with SQLite {'.'.join(map(str, OLDEST_SQLITE))} or later, or PostgreSQL.",
        )
    yield ok(f"SQLite {sqlite3.sqlite_version} is recent enough.")


def database(setup: Installation) -> Verdicts:
    if not setup.home:
        return
    if _uses_postgres(setup):
        yield from _postgres(setup)
        return
    if not (file := setup.home / "fairgpu.db").exists():
        return
    if not os.access(file, os.R_OK):
        raise PermissionError(0, "", file)
    from fairgpu.store.migrate import check_format

    try:
        with _as_owner_of(setup.home), closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as db:
            (health,) = db.execute("PRAGMA quick_check(1)").fetchone()
            tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
            (found,) = db.execute("SELECT version_num FROM alembic_version").fetchone() if tables else (None,)
    except sqlite3.Error as error:
        yield problem(f"{file} cannot be read: {error}.", f"Check its owner and mode. If it is damaged: {_RESTORE}")
        return
    if health != "ok":
        yield problem(f"{file} is damaged: {' '.join(health.split())}.", _RESTORE)
    elif found:
        try:
            check_format(found)
        except FairgpuError as error:
            cause, _, remedy = str(error).partition(": ")
            yield problem(f"In {file}, {cause}.", f"{remedy.capitalize()}.")
    yield ok(f"{file} is intact, and has a format that this release knows.")


def _postgres(setup: Installation) -> Verdicts:
    if setup.info:
        yield ok("The server leads, so PostgreSQL is up and its format is this release's.")
    elif url := os.environ.get("FAIRGPU_DATABASE"):
        from fairgpu.store.copy import format_of

        format_of(url)
        yield ok("PostgreSQL answers, and has a format that this release knows.")
    else:
        yield skipped("Set FAIRGPU_DATABASE to have PostgreSQL checked.")


def _uses_postgres(setup: Installation) -> bool:
    given = any(word.partition("=")[0] == "--database" for word in setup.arguments)
    no_file = bool(setup.info and setup.home and not (setup.home / "fairgpu.db").exists())
    return given or no_file or bool(os.environ.get("FAIRGPU_DATABASE"))


@contextmanager
def _as_owner_of(home: Path) -> Iterator[None]:
    """Root must not follow the server's links, nor leave files of its own beside the database."""
    before = os.geteuid()
    os.seteuid(before or home.stat().st_uid)
    try:
        yield
    finally:
        os.seteuid(before)
