"""`fairgpu budget history` and `undo`."""

from typing import Any

import click

from fairgpu.cli.commands.budget.changes import change_options, print_changes
from fairgpu.cli.params import ID, any_budget, json_option
from fairgpu.cli.text import clock, paragraph, print_json, say, tell
from fairgpu.client import Client

CHANGES_SHOWN = 10


@click.command()
@click.argument("path", required=False, shell_complete=any_budget)
@click.option("--limit", type=click.IntRange(1, 10_000), default=100, metavar="N", help="How many. Default: 100.")
@json_option
def history(path: str | None, limit: int, as_json: bool) -> None:
    """Show who changed what and why, newest first.

    \b
    Examples:
      fairgpu budget history
      fairgpu budget history language --limit 5
    """
    versions = Client().budget_history(path, limit=limit)
    if as_json:
        print_json(versions)
        return
    for each in versions:
        say(f"Version {each['version']}, {clock(each['at'])}, by {each['author']}", bold=True)
        paragraph(each["reason"] or "none given", lead="  Reason: ")
        for change in each["changes"][:CHANGES_SHOWN]:
            paragraph(change, lead="  ")
        if len(each["changes"]) > CHANGES_SHOWN:
            say(f"  and {len(each['changes']) - CHANGES_SHOWN:,} more, which --json shows")
    if not versions:
        say("No changes are on record.")
    elif len(versions) == limit:
        tell("There may be older changes: raise --limit to see them.")


@click.command()
@click.argument("change", metavar="VERSION", type=ID)
@change_options(needs_reason=False)
def undo(change: int, as_json: bool, **terms: Any) -> None:
    """Revert one change, as a new change.

    It is refused if later changes touch the same fields: undo those first.

    \b
    Examples:
      fairgpu budget undo 12 --dry-run
      fairgpu budget undo 12 --reason "Wrong team"
    """
    print_changes(Client().undo_budget_change(change, **terms), as_json)
