"""`fairgpu audit`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from fairgpu.cli.params import DURATION, json_option
from fairgpu.cli.table import print_list
from fairgpu.cli.text import clock
from fairgpu.client import Client

if TYPE_CHECKING:
    from fairgpu.wire import Action


@click.command()
@click.option("--since", type=DURATION, help="How far back to look.  [default: 30d]")
@json_option
def audit(since: float | None) -> None:
    """Show what administrators did by hand, and why.

    It covers nodes, partitions, and other people's jobs and tokens. `fairgpu budget history` covers budgets.

    \b
    Examples:
      fairgpu audit
      fairgpu audit --since 1w
    """
    print_actions(Client().audit(since=since), "Nothing was done by hand in that time.")


def print_actions(actions: list[Action], empty: str) -> None:
    print_list(actions, ["WHEN", "WHO", "WHAT AND WHY"], _row, empty)


def _row(action: Action) -> list[object]:
    return [clock(action["at"]), action["user"], ": ".join(filter(None, [action["summary"], action["reason"]]))]
