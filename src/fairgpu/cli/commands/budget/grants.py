"""`fairgpu budget grant`, `grants`, `revoke`, `request`, `requests`, `approve` and `decline`."""

from __future__ import annotations

from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import TYPE_CHECKING, Any

import click

from fairgpu.cli.commands.budget.changes import change_options, print_changes
from fairgpu.cli.params import AMOUNT, DURATION, ID, any_budget, json_option, local_time, parsed
from fairgpu.cli.table import print_list
from fairgpu.cli.text import clock, duration, exit_if_json, say, tell
from fairgpu.client import Client
from fairgpu.errors import BadInput

if TYPE_CHECKING:
    from fairgpu.wire import Grant, ShareRequest


def _end(text: str) -> datetime:
    """Parse the end of a grant. A date alone means the end of that day."""
    with suppress(ValueError, OverflowError):
        return datetime.combine(date.fromisoformat(text.strip()) + timedelta(days=1), time()).astimezone()
    return local_time(text)


@click.command()
@click.argument("path", shell_complete=any_budget)
@click.option("--share", type=AMOUNT, required=True, help="Its weight among its siblings during the grant.")
@click.option("--for", "duration", type=DURATION, help="How long it lasts.")
@click.option("--from", "start", type=parsed("date", local_time), help="When it starts, in local time. Default: now.")
@click.option("--until", "end", type=parsed("date", _end), help="When it ends. A date alone includes that day.")
@change_options()
def grant(path: str, **terms: Any) -> None:
    """Set a temporary share, after which the usual one returns.

    \b
    Examples:
      fairgpu budget grant vision --share 80 --for 14d --reason "Paper deadline"
      fairgpu budget grant vision --share 80 --until 2027-03-01 --reason Launch
    """
    if (terms["duration"] is None) == (terms["end"] is None):
        raise BadInput("say how long the grant lasts with either --for or --until")
    if terms["duration"] == 0:
        raise BadInput("--for must be longer than 0")
    print_changes(Client().grant(path, **terms))


@click.command()
@click.option("--all", "past", is_flag=True, help="Include grants that have ended.")
@json_option
def grants(past: bool) -> None:
    """List the grants that are active or planned.

    \b
    Examples:
      fairgpu budget grants
      fairgpu budget grants --all --json
    """
    headers = ["ID", "BUDGET", ">SHARE", ">CLAIM", "STATE", "FROM", "UNTIL", "BY", "REASON"]
    empty = "There have been no grants." if past else "No grant is active or planned."
    print_list(Client().grants(live=not past), headers, _grant_row, empty)


def _grant_row(given: Grant) -> list[object]:
    times = clock(given["start"]), clock(given["end"])
    state = given["state"] + (", in force" if given["in_force"] else ", overridden" * (given["state"] == "active"))
    return [given["id"], given["path"], *_share(given), state, *times, given["user"], given["reason"]]


def _share(terms: Grant | ShareRequest) -> tuple[str, str]:
    return f"{terms['share']:g}", "-" if terms["claim"] is None else f"{terms['claim']:.1%}"


@click.command()
@click.argument("id", type=ID)
@change_options()
def revoke(id: int, **terms: Any) -> None:
    """End a grant now.

    \b
    Examples:
      fairgpu budget revoke 3 --reason "The paper is in"
    """
    print_changes(Client().revoke_grant(id, **terms))


@click.command()
@click.argument("path", shell_complete=any_budget)
@click.option("--share", type=AMOUNT, required=True, help="The weight among its siblings that you ask for.")
@click.option("--for", "length", type=DURATION, help="For how long, from its approval. Default: permanently.")
@click.option("--reason", required=True, help="What it would make possible.")
@json_option
def request(path: str, share: float, length: float | None, reason: str) -> None:
    """Ask for a share, and print the request's id.

    \b
    Examples:
      fairgpu budget request vision --share 80 --for 7d --reason "Paper deadline"
    """
    if length == 0:
        raise BadInput("--for must be longer than 0")
    made = Client().request_share(path, share=share, duration=length, reason=reason)
    exit_if_json(made)
    say(str(made["id"]))
    tell(f"A share of {share:g} would give {path} {_share(made)[1]} of all the GPUs.")
    tell(f"A manager above {path}, or an administrator, can now run `fairgpu budget approve {made['id']}`.")


@click.command()
@click.option("--all", "past", is_flag=True, help="Include requests that were decided.")
@json_option
def requests(past: bool) -> None:
    """List the requests that await a decision.

    \b
    Examples:
      fairgpu budget requests
      fairgpu budget requests --all
    """
    headers = ["ID", "BUDGET", ">SHARE", ">CLAIM", "FOR", "USER", "ASKED", "STATE", "REASON"]
    empty = "There have been no requests." if past else "No request awaits a decision. --all shows the decided ones."
    print_list(Client().requests(pending=not past), headers, _request_row, empty)


def _request_row(asked: ShareRequest) -> list[object]:
    length = duration(asked["duration"]) if asked["duration"] else "standing"
    decision = ": ".join(filter(None, [asked["decided_by"], asked["answer"]]))
    reason = asked["reason"] + (f" ({asked['state']} by {decision})" if decision else "")
    terms = [asked["id"], asked["path"], *_share(asked), length]
    return [*terms, asked["user"], clock(asked["created"]), asked["state"], reason]


@click.command()
@click.argument("id", type=ID)
@change_options(needs_reason=False)
def approve(id: int, **terms: Any) -> None:
    """Approve a request for a share.

    \b
    Examples:
      fairgpu budget approve 3 --dry-run
      fairgpu budget approve 3
    """
    print_changes(Client().approve_request(id, **terms))


@click.command()
@click.argument("id", type=ID)
@click.option("--reason", required=True, help="Why, for the person who asked.")
@json_option
def decline(id: int, reason: str) -> None:
    """Refuse a request, or withdraw your own.

    \b
    Examples:
      fairgpu budget decline 3 --reason "Ask again after the launch"
    """
    decided = Client().decline_request(id, reason=reason)
    exit_if_json(decided)
    say(f"Request {id} is {decided['state']}.")
