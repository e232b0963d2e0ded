"""`fairgpu node`: listing, draining and resuming nodes, their repairs, and maintenance windows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from fairgpu.cli.commands.audit import print_actions
from fairgpu.cli.params import DURATION, ID, any_node, json_option, local_time, parsed
from fairgpu.cli.table import print_list
from fairgpu.cli.text import between, clock, duration, exit_if_json, say
from fairgpu.client import Client
from fairgpu.errors import BadInput
from fairgpu.text import name_gpus, used_outside
from fairgpu.units import count, format_size

if TYPE_CHECKING:
    from fairgpu.wire import Maintenance, Node, Repair


@click.group()
def node() -> None:
    """See nodes, and take them out of service and back.

    \b
    Examples:
      fairgpu node list
      fairgpu node drain h100-3 --reason "Driver upgrade"
      fairgpu node resume h100-3
      fairgpu node history
      fairgpu node maintenance add --in 2d --for 4h
    """


@node.command("list")
@json_option
def list_() -> None:
    """Show each node's state, free GPUs and jobs.

    \b
    Examples:
      fairgpu node list
    """
    client = Client()
    nodes = client.nodes()
    headers = ["NODE", "POOL", "STATE", ">GPUS", ">FREE", ">CPUS", ">MEMORY", "STATUS"]
    print_list(nodes, headers, _row, "The server knows no nodes. Its log says why.")
    if nodes and client.info()["fake_gpus"]:
        say()
        say("These GPUs are not real: the server runs with --fake-gpus.", "yellow")


def _row(node: Node) -> list[object]:
    sizes = [node["gpus"], node["free_gpus"], f"{node['cpus']:g}", format_size(node["memory"])]
    return [node["name"], node["pool"], node["state"], *sizes, _status(node)]


def _status(node: Node) -> str:
    taken, indices, jobs = node["taken_gpus"] - len(node["set_aside"]), node["gpu_indices"], node["job_labels"]
    bypassing = node["taken_gpus_by_namespace"]
    taken = max(taken - sum(bypassing.values()), 0)
    parts = [
        node["reason"],
        _progress(node["repair"], busy=bool(jobs)) if node["repair"] else None,
        _window(node["maintenance"]) if node["maintenance"] else None,
        f"{'jobs' if len(jobs) > 1 else 'job'} {', '.join(jobs)}" if jobs else None,
        *(used_outside(aside["gpu"], aside["users"]) for aside in node["set_aside"]),
        *(f"{count(gpus, 'GPU')} held outside fairgpu by namespace {name}" for name, gpus in bypassing.items()),
        f"{count(taken, 'GPU')} held outside fairgpu" if taken else None,
        f"manages only {name_gpus(indices)}" if indices != list(range(len(indices))) else None,
        f"last protection ends at {clock(node['empty_by'])}" if node["empty_by"] else None,
        f"reserved for job {node['reserved_for_label']}" if node["reserved_for"] is not None else None,
    ]
    return "; ".join(filter(None, parts))


def _progress(repair: Repair, busy: bool) -> str | None:
    deadline = repair["deadline"] and clock(repair["deadline"])
    return {
        "waiting": "its repair is held back",
        "draining": "to be repaired once empty" if busy else "its repair is held back",
        "repairing": f"try {repair['tries']} ends by {deadline}",
        "checking": f"must be back by {deadline}",
        "escalated": f"needs a person, then `fairgpu node resume`: {repair['problem']}",
    }.get(repair["state"])


def _window(window: Maintenance) -> str:
    why = f" ({window['reason']})" if window["reason"] else ""
    return f"maintenance from {clock(window['start'])} to {clock(window['end'])}{why}"


@node.command()
@click.argument("name", shell_complete=any_node)
@click.option("--reason", help="Why, for the owners of its jobs and for the record.")
@click.option("--force", is_flag=True, help="Stop protected jobs now. They still get their grace.")
@json_option
def drain(name: str, reason: str | None, force: bool) -> None:
    """Empty a node, without cutting any minimum runtime short.

    It takes no new work, and each job on it is stopped and requeued when its protection ends.

    \b
    Examples:
      fairgpu node drain h100-3 --reason "Driver upgrade"
      fairgpu node drain h100-3 --force --reason "Smoke"
    """
    _print_node(Client().drain(name, reason=reason, force=force))


@node.command()
@click.argument("name", shell_complete=any_node)
@click.option("--reason", help="Why, for the record.")
@json_option
def resume(name: str, reason: str | None) -> None:
    """Put a drained or broken node back into service.

    \b
    Examples:
      fairgpu node resume h100-3
    """
    _print_node(resumed := Client().resume(name, reason=reason))
    if resumed["state"] == "cordoned":
        say(f"Only its cluster can end that: `scontrol update NodeName={name} State=RESUME`, or `kubectl uncordon`.")


@node.command()
@click.argument("name", required=False, shell_complete=any_node)
@click.option("--since", type=DURATION, help="How far back to look.  [default: 30d]")
@json_option
def history(name: str | None, since: float | None) -> None:
    """Show the repairs, drains and resumes of one node, or of all.

    \b
    Examples:
      fairgpu node history
      fairgpu node history h100-3 --since 1w
    """
    client = Client()
    repairs, actions = client.repairs(name, since=since), client.audit(name, since=since)
    actions = [each for each in actions if each["action"].startswith(("node ", "maintenance "))]
    exit_if_json([*repairs, *actions])
    headers = ["NODE", "FOUND", "STATE", ">OUT FOR", ">TRIES", "CAUSE"]
    print_list(repairs, headers, _repair_row, "No repairs in that time.")
    say()
    print_actions(actions, "No drains, resumes or maintenance in that time.")


def _repair_row(repair: Repair) -> list[object]:
    out = duration(between(repair["drained"], repair["ended"])) if repair["drained"] else "-"
    cause = "; ".join(filter(None, [repair["cause"], repair["problem"]]))
    return [repair["node"], clock(repair["found"]), repair["state"], out, repair["tries"], cause]


@node.group()
def maintenance() -> None:
    """Plan maintenance windows, during which nodes are empty.

    \b
    Examples:
      fairgpu node maintenance add --in 2d --for 4h
      fairgpu node maintenance list
    """


@maintenance.command()
@click.argument("nodes", nargs=-1, shell_complete=any_node)
@click.option(
    "--at", "start", type=parsed("time", local_time), help="When it opens, in local time unless a zone follows."
)
@click.option("--in", "delay", type=DURATION, help="How long from now it opens.")
@click.option("--for", "duration", type=DURATION, required=True, help="How long it lasts.")
@click.option("--reason", help="Why, for users and for the record.")
@json_option
def add(nodes: tuple[str, ...], **window: Any) -> None:
    """Plan a window for some nodes, or for all.

    No job starts if its minimum runtime would overlap the window. Afterwards the nodes return to service by themselves.

    \b
    Examples:
      fairgpu node maintenance add --at "2027-03-01 08:00" --for 4h
      fairgpu node maintenance add h100-3 h100-4 --in 9h --for 1h
    """
    if (window["start"] is None) == (window["delay"] is None):
        raise BadInput("say when the window opens with either --at or --in")
    if not window["duration"]:
        raise BadInput("--for must be longer than 0")
    _print_window(Client().add_maintenance(nodes, **window), "is planned")


@maintenance.command("list")
@json_option
def list_windows() -> None:
    """Show the windows that are open or to come.

    \b
    Examples:
      fairgpu node maintenance list
    """
    headers = [">ID", "FROM", "TO", "BY", "NODES", "REASON"]
    print_list(Client().maintenance(), headers, _window_row, "No maintenance is planned.")


def _window_row(window: Maintenance) -> list[object]:
    times = clock(window["start"]), clock(window["end"])
    return [window["id"], *times, window["user"], _nodes(window), window["reason"]]


@maintenance.command()
@click.argument("id", type=ID)
@json_option
def cancel(id: int) -> None:
    """Cancel a window, or end it early.

    \b
    Examples:
      fairgpu node maintenance cancel 1
    """
    _print_window(Client().cancel_maintenance(id), "is cancelled")


def _nodes(window: Maintenance) -> str:
    return ", ".join(window["nodes"]) or "all nodes"


def _print_window(window: Maintenance, state: str) -> None:
    exit_if_json(window)
    say(f"Window {window['id']} {state} for {_nodes(window)}: {_window(window)}.")


def _print_node(node: Node) -> None:
    exit_if_json(node)
    status = _status(node)
    say(f"Node {node['name']} is {node['state']}" + (f": {status}" if status else "."))
