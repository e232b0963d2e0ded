"""`fairgpu what-if`."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING

import click

from fairgpu.cli.params import DURATION, json_option
from fairgpu.cli.table import print_table
from fairgpu.cli.text import exit_if_json, paragraph, say
from fairgpu.client.transport import Transport
from fairgpu.errors import FairgpuError

if TYPE_CHECKING:
    from fairgpu.wire import Hindsight, WhatIf


@click.command("what-if")
@click.option("--since", type=DURATION, help="How far back to replay (default 28d).")
@json_option
def what_if(since: float | None) -> None:
    """Set the last weeks beside a replay of them under fairgpu.

    It changes nothing. The replay uses today's nodes and budgets.

    \b
    Examples:
      fairgpu what-if
      fairgpu what-if --since 7d --json
    """
    from fairgpu.figures import schedules

    result = _replay(since)
    exit_if_json(result)
    for sentence in result["summary"]:
        paragraph(sentence)
    titles = [f">{each['title']}" for each in result["schedules"]]
    for names, layout in (["FIGURE"], schedules.headlines), (["TEAM", "FIGURE"], schedules.teams):
        say()
        print_table([*names, *titles, ""], [[*row, ""] for row in layout(result["schedules"])])
    say()
    for warning in result["warnings"]:
        say(warning, "yellow")
    for assumption in result["assumptions"]:
        paragraph(assumption, lead="- ")


def _replay(since: float | None) -> Hindsight:
    from rich.console import Console
    from rich.progress import Progress

    server = Transport()
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Replaying", total=1)
        while True:
            run: WhatIf = server.call("GET", "/what-if", has="progress", query={"since": since})
            if run["state"] != "running":
                break
            bar.update(task, completed=run["progress"])
            time.sleep(0.2)
    if run["result"] is None:
        raise FairgpuError(run["error"] or "the replay failed")
    return run["result"]
