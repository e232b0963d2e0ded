"""`fairgpu db`."""

import click

from fairgpu.cli.params import json_option
from fairgpu.cli.text import exit_if_json, say
from fairgpu.units import count


@click.group()
def db() -> None:
    """Back up, restore or move the server's database.

    \b
    Examples:
      fairgpu db copy "$FAIRGPU_HOME/fairgpu.db" backup.db
    """


@db.command()
@click.argument("source", type=click.Path(readable=False))
@click.argument("target", type=click.Path(readable=False))
@json_option
def copy(source: str, target: str) -> None:
    """Copy a database into a new one.

    Each is a SQLite file or a postgresql:// URL, whose password may be in PGPASSWORD. The source may be in use: the
    copy is a consistent snapshot. The target must be a new file or an empty database.

    \b
    Examples:
      fairgpu db copy postgresql://fairgpu@db/fairgpu backup.db
      fairgpu db copy backup.db postgresql://fairgpu@db/restored
    """
    from fairgpu.store.copy import copy

    rows = copy(source, target)
    exit_if_json(rows)
    say(f"Copied {count(rows['jobs'], 'job')} and everything else: {count(sum(rows.values()), 'row')} in all.")
