"""Bringing a database of any release up to this one's format."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from fairgpu.errors import FairgpuError

FIRST_RELEASED = 9


def migrate(connection: Connection, to: str = "head") -> None:
    """Runs inside the caller's transaction, so a failure changes nothing."""
    stored_format(connection)
    command.upgrade(_config(connection), to)


def stored_format(connection: Connection) -> str | None:
    """Return the database's format, or None if it is empty. A format that this release does not know is refused."""
    found = MigrationContext.configure(connection).get_current_revision()
    if found is not None:
        check_format(found)
    return found


def check_format(found: str) -> None:
    if found.isdecimal() and int(found) < FIRST_RELEASED:
        raise FairgpuError(
            f"the database has format {found}, which is from before the first release (format {FIRST_RELEASED}) and "
            "cannot be upgraded: start with a new state folder and database"
        )
    if found not in known_formats():
        raise FairgpuError(f"the database has format {found}, which is newer than this fairgpu: upgrade fairgpu")


def known_formats() -> set[str]:
    return {script.revision for script in ScriptDirectory.from_config(_config(None)).walk_revisions()}


def _config(connection: Connection | None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config
