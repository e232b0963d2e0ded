"""`fairgpu budget list`, `set`, `apply`, `move`, `archive` and `restore`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from fairgpu.cli.commands.budget.changes import change_options, print_changes, read_file
from fairgpu.cli.params import AMOUNT, DURATION, any_budget, any_pool, json_option, parsed
from fairgpu.cli.table import print_table
from fairgpu.cli.text import clock, duration, exit_if_json, paragraph, say
from fairgpu.client import Client
from fairgpu.slurm.accounts import is_unused_root

if TYPE_CHECKING:
    from fairgpu.wire import Budget, Usage

NAMES = parsed("a,b", lambda text: text.replace(",", " ").split())
LIMITS = ("min_gpus", "max_gpus", "preempt_after", "max_gpu_hours")
LIFTED = "none"


def _or_none(name: str, parse: Callable[[str], object]) -> Callable[[str], object]:
    return parsed(name, lambda text: LIFTED if text.strip().lower() == LIFTED else parse(text))


SHARE = _or_none("n", AMOUNT)


@click.command("list")
@click.option("--archived", is_flag=True, help="Include archived budgets.")
@json_option
def list_(archived: bool) -> None:
    """Show each budget's share, claim and usage.

    \b
    Examples:
      fairgpu budget list
      fairgpu budget list --json
    """
    client = Client()
    budgets = client.budgets(archived=archived)
    exit_if_json(budgets)
    budgets = [each for each in budgets if archived or not is_unused_root(each)]
    pools: dict[str, list[list[object]]] = {}
    for each in budgets:
        for usage in each["pools"]:
            pools.setdefault(usage["pool"], []).append(_row(each, usage))
    if not pools:  # No node has joined yet.
        print_table(["BUDGET", ">SHARE", "NOTES"], [[b["path"], f"{b['share']:g}", _notes(b)] for b in budgets])
        return
    for pool, rows in pools.items():
        if len(pools) > 1:
            say(f"Pool {pool}", bold=True)
        print_table(["BUDGET", ">SHARE", ">CLAIM", ">USED", ">WANTED", ">GPUS", ">SPARE", ">QUEUED", "NOTES"], rows)
        say()
    paragraph(
        f"USED is funded GPU-hours in the last {duration(client.info()['window'])}, and WANTED adds those that jobs "
        "spent queueing. GPUS, SPARE and QUEUED count GPUs now. A budget is owed its claim only while it has work: "
        "`fairgpu report` shows whether it got that."
    )


def _row(budget: Budget, usage: Usage) -> list[object]:
    hours = [_hours(usage["used_gpu_hours"]), _hours(usage["wanted_gpu_hours"])]
    gpus = [usage["gpus"], usage["spare_gpus"], usage["queued_gpus"]]
    return [budget["path"], f"{usage['share']:g}", f"{usage['claim']:.1%}", *hours, *gpus, _notes(budget)]


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 or not hours else f"{hours:.2f}" if hours < 1 else f"{hours:.1f}"


def _notes(budget: Budget) -> str:
    people = [f"{role}: {', '.join(budget[role])}" for role in ("managers", "members") if budget[role]]
    limits = [
        f"{key}: {duration(value) if key == 'preempt_after' else f'{value:g}'}"
        for key, value in budget["limits"].items()
    ]
    granted = (
        budget["grant"]
        and f"granted until {clock(budget['grant']['end'])}, standing share {budget['standing_share']:g}"
    )
    return "; ".join(filter(None, ["archived" if budget["archived"] else granted, budget["purpose"], *people, *limits]))


@click.command("set")
@click.argument("path", shell_complete=any_budget)
@click.option("--share", type=SHARE, help="Its weight among its siblings. With 0, its jobs run as spare work.")
@click.option("--pool", metavar="NAME", shell_complete=any_pool, help="Set the share for this pool only.")
@click.option("--purpose", help="What the GPU time is for.")
@click.option("--members", type=NAMES, help='Who may submit to it. Replaces the list; "" empties it.')
@click.option("--managers", type=NAMES, help="Who may edit this subtree. Replaces the list.")
@click.option("--add-members", type=NAMES, help="Add these, and keep the others.")
@click.option("--remove-members", type=NAMES, help="Remove these, and keep the others.")
@click.option("--add-managers", type=NAMES, help="Add these, and keep the others.")
@click.option("--remove-managers", type=NAMES, help="Remove these, and keep the others.")
@click.option("--min-gpus", type=_or_none("n", click.INT), help="Its jobs go first while it holds fewer GPUs.")
@click.option("--max-gpus", type=_or_none("n", click.INT), help="It never holds more GPUs.")
@click.option("--preempt-after", type=_or_none("duration", DURATION), help="How long it waits before it preempts.")
@click.option("--max-gpu-hours", type=_or_none("n", AMOUNT), help="Past this in one window, its jobs run as spare.")
@change_options()
def set_(path: str, reason: str, dry_run: bool, version: int | None, **settings: Any) -> None:
    """Change one budget, or create it by giving it a share.

    The four limits apply in each pool, and the value `none` removes one. It also removes a share for one pool.

    \b
    Examples:
      fairgpu budget set vision --share 30 --reason "Paper deadline"
      fairgpu budget set vision/video --share 1 --members bo,cy --reason New
      fairgpu budget set guests --max-gpus 8 --reason "Open day"
    """
    if settings["pool"] is not None and settings["share"] is None:
        raise click.UsageError("--pool says where a share applies: give --share too.")
    if settings["share"] == LIFTED:
        if settings["pool"] is None:
            raise click.UsageError("only a share for one pool can be removed: give --pool, or use --share 0.")
        settings |= {"share": None, "pool": None, "pool_shares": {settings["pool"]: None}}
    if all(value is None for value in settings.values()):
        raise click.UsageError("there is nothing to set: give --share, --purpose, --members, --managers or a limit.")
    given = {key: value for key in LIMITS if (value := settings.pop(key)) is not None}
    limits = {key: None if value == LIFTED else value for key, value in given.items()}
    result = Client().set_budget(path, reason=reason, dry_run=dry_run, version=version, limits=limits, **settings)
    print_changes(result)


@click.command()
@click.argument("file", type=click.Path(readable=False))
@change_options(needs_reason=False)
def apply(file: str, reason: str | None, dry_run: bool, version: int | None) -> None:
    """Make the budgets match a file, and show the difference.

    Budgets that the file leaves out are removed. Its other settings take effect only through `fairgpu serve --config`.

    \b
    Examples:
      fairgpu budget apply budgets.yaml --dry-run
      fairgpu budget apply budgets.yaml --reason "Plan for the quarter"
    """
    client, text = Client(), read_file(file)
    result = client.apply_budgets(text, filename=file, dry_run=True, version=version)
    if result["changes"] and not dry_run:
        result = client.apply_budgets(text, filename=file, reason=reason, version=result["version"])
    print_changes(result)


@click.command()
@click.argument("old", shell_complete=any_budget)
@click.argument("new")
@change_options()
def move(old: str, new: str, **terms: Any) -> None:
    """Rename or move a branch, with its jobs, usage and history.

    \b
    Examples:
      fairgpu budget move vision perception --reason "New name"
      fairgpu budget move speech language/speech --reason Merger --dry-run
    """
    print_changes(Client().move_budget(old, new, **terms))


@click.command()
@click.argument("path", shell_complete=any_budget)
@change_options()
def archive(path: str, **terms: Any) -> None:
    """Close a branch. It has no claim and takes no jobs, but stays in reports.

    Its jobs must have ended. `budget restore` brings it back.

    \b
    Examples:
      fairgpu budget archive vision/video --reason Shipped
    """
    print_changes(Client().archive_budget(path, **terms))


@click.command()
@click.argument("path")
@change_options()
def restore(path: str, **terms: Any) -> None:
    """Bring back an archived branch, with its shares, people and limits.

    \b
    Examples:
      fairgpu budget restore vision/video --reason "Second season"
    """
    print_changes(Client().restore_budget(path, **terms))
