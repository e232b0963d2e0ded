"""`fairgpu budget history` and `undo`, and the options and output of every command that changes budgets."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from fairgpu.cli.params import ID, any_budget, json_option
from fairgpu.cli.text import clock, exit_if_json, paragraph, say, tell
from fairgpu.client import Client
from fairgpu.files import read_text

if TYPE_CHECKING:
    from fairgpu.wire import BudgetChanges


LARGEST_FILE = 1 << 20
CHANGES_SHOWN = 10
F = TypeVar("F", bound=Callable[..., None])


def _reason(ctx: click.Context, param: click.Parameter, reason: str | None) -> str:
    if not (reason or "").strip() and not ctx.params.get("dry_run") and not ctx.resilient_parsing:
        raise click.MissingParameter("Say why, for the record.", ctx, param)
    return reason or ""


def change_options(*, needs_reason: bool = True) -> Callable[[F], F]:
    """Add the options `reason`, `dry_run` and `version`, which the client's methods take, and --json."""
    options = [
        click.option("--reason", callback=_reason if needs_reason else None, help="Why, for the record."),
        click.option("--dry-run", is_flag=True, is_eager=True, help="Show what would change, and change nothing."),
        click.option(
            "--if-version", "version", type=ID, metavar="N", help="Refuse if this has changed since version N."
        ),
        json_option,
    ]

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def read_file(file: str) -> str:
    return read_text(Path(file), LARGEST_FILE)


def with_clocks(text: str) -> str:
    """Show a grant's times in the reader's zone, as `budget grants` does. Other changes may quote users' text."""
    if not text.startswith(("grant ", "Grant ")):
        return text
    return re.sub(r"(?<= )\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", lambda time: clock(time[0]), text)


def print_changes(result: BudgetChanges) -> None:
    exit_if_json(result)
    for change in result["changes"]:
        paragraph(with_clocks(change), lead="  ")
    if result["claims"]:
        later = result["grant"] and result["grant"]["state"] == "planned"
        say("Claims on the GPUs, once it starts:" if later else "Claims on the GPUs:")
    for move in result["claims"]:
        paragraph(move, lead="  ")
    if not result["changes"]:
        say("Nothing to change in the budgets.")
    elif result["applied"]:
        say(f"Applied, as version {result['version']}.")
    else:
        say("Nothing changed: this was a dry run.")
    for warning in result["warnings"]:
        tell(with_clocks(warning), "yellow")


@click.command()
@click.argument("path", required=False, shell_complete=any_budget)
@click.option("--limit", type=click.IntRange(1, 10_000), default=100, metavar="N", help="How many. Default: 100.")
@json_option
def history(path: str | None, limit: int) -> None:
    """Show who changed what and why, newest first.

    \b
    Examples:
      fairgpu budget history
      fairgpu budget history language --limit 5
    """
    versions = Client().budget_history(path, limit=limit)
    exit_if_json(versions)
    for each in versions:
        say(f"Version {each['version']}, {clock(each['at'])}, by {each['author']}", bold=True)
        paragraph(each["reason"] or "none given", lead="  Reason: ")
        if each["undoes"]:
            say(f"  It undoes version {each['undoes']}.")
        for change in each["changes"][:CHANGES_SHOWN]:
            paragraph(with_clocks(change), lead="  ")
        if len(each["changes"]) > CHANGES_SHOWN:
            say(f"  and {len(each['changes']) - CHANGES_SHOWN:,} more, which --json shows")
    if not versions:
        say("No changes are on record.")
    elif len(versions) == limit:
        tell("There may be older changes: raise --limit to see them.")


@click.command()
@click.argument("change", metavar="VERSION", type=ID)
@change_options(needs_reason=False)
def undo(change: int, **terms: Any) -> None:
    """Revert one change, as a new change.

    It is refused if later changes touch the same fields: undo those first.

    \b
    Examples:
      fairgpu budget undo 12 --dry-run
      fairgpu budget undo 12 --reason "Wrong team"
    """
    print_changes(Client().undo_budget_change(change, **terms))
