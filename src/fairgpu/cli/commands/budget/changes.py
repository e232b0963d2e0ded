"""What the commands that change budgets share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from fairgpu.cli.params import ID, json_option
from fairgpu.cli.text import paragraph, print_json, say, tell
from fairgpu.files import read_text

if TYPE_CHECKING:
    from fairgpu.wire import BudgetChanges

LARGEST_FILE = 1 << 20
F = TypeVar("F", bound=Callable[..., None])


def _reason(ctx: click.Context, param: click.Parameter, reason: str | None) -> str:
    if not (reason or "").strip() and not ctx.params.get("dry_run") and not ctx.resilient_parsing:
        raise click.MissingParameter("Say why, for the record.", ctx, param)
    return reason or ""


def change_options(*, needs_reason: bool = True) -> Callable[[F], F]:
    """Adds `reason`, `dry_run` and `version`, which the client's methods take, and `as_json`."""
    options = [
        click.option("--reason", callback=_reason if needs_reason else None, help="Why, for the record."),
        click.option("--dry-run", is_flag=True, is_eager=True, help="Show what would change, and change nothing."),
        click.option("--if-version", "version", type=ID, metavar="N", help="Refuse if the tree is at another version."),
        json_option,
    ]

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def read_file(file: str) -> str:
    return read_text(Path(file), LARGEST_FILE)


def print_changes(result: BudgetChanges, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    for change in result["changes"]:
        paragraph(change, lead="  ")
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
        tell(warning, "yellow")
