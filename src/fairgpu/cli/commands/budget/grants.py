"""`fairgpu budget grant`, `grants` and `revoke`."""

from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any

import click

from fairgpu.cli.commands.budget.changes import change_options, print_changes
from fairgpu.cli.params import AMOUNT, DURATION, ID, any_budget, json_option, local_time, parsed
from fairgpu.cli.table import print_table
from fairgpu.cli.text import clock, print_json, say
from fairgpu.client import Client
from fairgpu.errors import BadInput


def _end(text: str) -> datetime:
    """A deadline's own day counts."""
    with suppress(ValueError, OverflowError):
        return datetime.combine(date.fromisoformat(text.strip()) + timedelta(days=1), time()).astimezone()
    return local_time(text)


@click.command()
@click.argument("path", shell_complete=any_budget)
@click.option("--share", type=AMOUNT, required=True, help="Its weight among its siblings meanwhile.")
@click.option("--for", "duration", type=DURATION, help="How long it lasts.")
@click.option("--from", "start", type=parsed("date", local_time), help="When it starts, in local time. Default: now.")
@click.option("--until", "end", type=parsed("date", _end), help="When it ends. A date alone takes in that day.")
@change_options()
def grant(path: str, as_json: bool, **terms: Any) -> None:
    """Set a share for a time, after which the standing share returns.

    \b
    Examples:
      fairgpu budget grant vision --share 80 --for 14d --reason "Paper deadline"
      fairgpu budget grant vision --share 80 --until 2027-03-01 --reason Launch
    """
    if (terms["duration"] is None) == (terms["end"] is None):
        raise BadInput("say how long the grant lasts with either --for or --until")
    if terms["duration"] == 0:
        raise BadInput("--for must be longer than 0")
    print_changes(Client().grant(path, **terms), as_json)


@click.command()
@click.option("--all", "past", is_flag=True, help="Also those that are over.")
@json_option
def grants(past: bool, as_json: bool) -> None:
    """List the grants that are active or planned.

    \b
    Examples:
      fairgpu budget grants
      fairgpu budget grants --all --json
    """
    found = Client().grants(live=not past)
    if as_json:
        print_json(found)
    elif found:
        rows = [
            [
                g["id"],
                g["path"],
                f"{g['share']:g}",
                g["state"],
                clock(g["start"]),
                clock(g["end"]),
                g["user"],
                g["reason"],
            ]
            for g in found
        ]
        print_table(["ID", "BUDGET", ">SHARE", "STATE", "FROM", "UNTIL", "BY", "REASON"], rows)
    else:
        say("There have been no grants." if past else "No grant is active or planned.")


@click.command()
@click.argument("id", type=ID)
@change_options()
def revoke(id: int, as_json: bool, **terms: Any) -> None:
    """End a grant now.

    \b
    Examples:
      fairgpu budget revoke 3 --reason "The paper is in"
    """
    print_changes(Client().revoke_grant(id, **terms), as_json)
