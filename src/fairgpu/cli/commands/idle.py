"""`fairgpu idle`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from fairgpu.cli.params import DURATION, json_option
from fairgpu.cli.standing import tell_standing
from fairgpu.cli.table import print_table
from fairgpu.cli.text import exit_if_json, paragraph, say
from fairgpu.client.transport import Transport
from fairgpu.units import amount

if TYPE_CHECKING:
    from fairgpu.wire import Idle, IdleHolder


@click.command()
@click.option("--since", type=DURATION, help="How far back to look (default 7d).")
@json_option
def idle(since: float | None) -> None:
    """List the jobs that hold or held GPUs without using them.

    It stops nothing. "Perhaps" marks a hint from Slurm, where the GPUs themselves were not measured.

    \b
    Examples:
      fairgpu idle
      fairgpu idle --since 28d --json
    """
    found: Idle = Transport().call("GET", "/idle", has="holders", query={"since": since})
    tell_standing(only_if_loading=True)
    exit_if_json(found)
    if found["holders"]:
        headers = ["ID", "USER", "BUDGET", ">GPUS", ">GPU-HOURS", "STATE", "EVIDENCE"]
        print_table(headers, list(map(_row, found["holders"])))
    else:
        say("No idle holder was found.")
    for note in found["notes"]:
        paragraph(note, lead="- ")


def _row(holder: IdleHolder) -> list[object]:
    state, evidence = "running" if holder["running"] else "ended", holder["evidence"]
    who = holder["label"], holder["user"], holder["budget"]
    return [
        *who,
        holder["gpus"],
        amount(holder["gpu_hours"]),
        state,
        evidence if holder["measured"] else f"perhaps: {evidence}",
    ]
