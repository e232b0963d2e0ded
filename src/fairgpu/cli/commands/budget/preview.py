"""`fairgpu budget preview`."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Any

import click

from fairgpu.cli.commands.budget.changes import read_file, with_clocks
from fairgpu.cli.params import AMOUNT, DURATION, ID, any_budget, any_pool, json_option
from fairgpu.cli.table import print_table
from fairgpu.cli.text import duration, exit_if_json, paragraph, say
from fairgpu.client import Client
from fairgpu.errors import FairgpuError
from fairgpu.units import count

if TYPE_CHECKING:
    from fairgpu.wire import Comparison, Effect, Lot, Preview


@click.command()
@click.argument("path", required=False, shell_complete=any_budget)
@click.option("--share", type=AMOUNT, help="The share that PATH would have.")
@click.option("--pool", metavar="NAME", shell_complete=any_pool, help="For this pool only.")
@click.option("--file", type=click.Path(readable=False), help="The budgets that `budget apply` would install.")
@click.option("--request", type=ID, help="A request, as if it were approved.")
@click.option("--since", type=DURATION, help="How far back to replay. By default, one window.")
@json_option
def preview(path: str | None, file: str | None, **terms: Any) -> None:
    """Replay recent jobs to see who a change would help and hurt.

    It changes nothing.

    \b
    Examples:
      fairgpu budget preview vision --share 40
      fairgpu budget preview --file budgets.yaml --since 14d
      fairgpu budget preview --request 3
    """
    changes = [given for given in (path, file, terms["request"]) if given is not None]
    if len(changes) != 1 or (path is None) != (terms["share"] is None):
        raise click.UsageError("give one change: PATH with --share, or --file, or --request.")
    if terms["pool"] is not None and path is None:
        raise click.UsageError("--pool says where a share applies: give PATH and --share too.")
    client = Client()
    text = None if file is None else read_file(file)
    run = _follow(client, client.start_preview(path, text=text, filename=file, **terms))
    if run["result"] is None:
        raise FairgpuError(run["error"] or "the replay failed")
    exit_if_json(run)
    for change in run["changes"]:
        paragraph(with_clocks(change), lead="  ")
    say()
    _print(run["result"])


def _follow(client: Client, run: Preview) -> Preview:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Replaying", total=1)
        while run["state"] == "running":
            time.sleep(0.2)
            run = client.preview(run["id"])
            bar.update(task, completed=run["progress"])
    return run


def _print(result: Comparison) -> None:
    rows = [_row(effect) for effect in result["budgets"] if effect["notable"]]
    if rows:
        print_table(["BUDGET", ">CLAIM", ">GPU-HOURS", ">GAIN", ">MEDIAN WAIT", ">P90 WAIT", ""], rows)
    else:
        say("No budget's claim or GPU time would change.")
    if rows and (others := len(result["budgets"]) - len(rows)):
        say(f"{count(others, 'other budget')} would move less, or not at all: see --json.")
    say()
    for warning in result["warnings"]:
        say(warning, "yellow")
    for assumption in result["assumptions"]:
        paragraph(assumption, lead="- ")
    say("Nothing has been changed.")


def _row(effect: Effect) -> list[str]:
    before, after = _cells(effect["before"]), _cells(effect["after"])
    claim, hours, *waits = (was if was == now else f"{was} -> {now}" for was, now in zip(before, after, strict=True))
    gain = effect["after"]["gpu_hours"] - effect["before"]["gpu_hours"]
    return [effect["path"], claim, hours, ("+" if gain > 0 else "") + _hours(gain), *waits, ""]


def _cells(lot: Lot) -> list[str]:
    waits = [duration(lot["wait"]["p50"]), duration(lot["wait"]["p90"])] if lot["wait"] else ["-", "-"]
    return [f"{lot['claim']:.1%}", _hours(lot["gpu_hours"]), *waits]


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if abs(hours) >= 100 or not hours else f"{hours:.3g}" if abs(hours) >= 1 else f"{hours:.3f}"
