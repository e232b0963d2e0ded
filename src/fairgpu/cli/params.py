"""Types, options and completions that several commands share.

A plain submission needs only the types, so click is imported where it is used.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from fairgpu.cli.text import plain
from fairgpu.client import Client
from fairgpu.client.arguments import as_saves, as_seconds
from fairgpu.errors import BadInput, FairgpuError
from fairgpu.units import from_centigpus, parse_size, to_centigpus

if TYPE_CHECKING:
    from datetime import datetime

    import click

    Completer = Callable[[click.Context, click.Parameter, str], list[Any]]

F = TypeVar("F", bound=Callable[..., Any])


def parsed(name: str, parse: Callable[[str], object]) -> Callable[[str], object]:
    """Make a click type from a function that raises BadInput, so that the error names the option."""

    def convert(text: str) -> object:
        try:
            return parse(text)
        except BadInput as error:
            from click import BadParameter

            raise BadParameter(str(error)) from None

    convert.__name__ = name  # click shows this name in the help.
    return convert


def _id(text: str) -> int:
    if not (text.isdecimal() and len(text) < 19):
        raise BadInput(f"{text[:40]!r} is not an id: give the number, as in the ID column of a list")
    return int(text)


def _job(text: str) -> int | str:
    """Parse a job's id, or a task's in the form ARRAY_INDEX."""
    whole, is_part, _ = text.partition("+")
    if is_part and whole.isdecimal():
        raise BadInput(f"{text[:40]!r} is a part of a heterogeneous job: give {whole[:40]} for all of it")
    array, _, index = text.partition("_")
    return text if array.isdecimal() and index.isdecimal() and len(text) < 19 and text.isascii() else _id(text)


def _amount(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise BadInput(f"{text[:40]!r} is not a plain number of 0 or more, like 2 or 0.5")


def local_time(text: str) -> datetime:
    """A date and time, which is local unless it names a zone."""
    from datetime import datetime

    try:
        return datetime.fromisoformat(text.strip().upper()).astimezone()
    except (ValueError, OverflowError):
        raise BadInput(f"{text[:40]!r} is not a date: write it like 2027-03-01 or '2027-03-01 08:00'") from None


def array(text: str) -> str:
    from fairgpu.slurm import array_indices

    array_indices.parse(text)
    return text


def _habits(text: str) -> str:
    from fairgpu.sim.habits import chooser

    chooser(text)
    return text.strip().lower()


HABITS = parsed("when", _habits)
ARRAY = parsed("array", array)
ID = parsed("id", _id)
JOB = parsed("id", _job)
AMOUNT = parsed("n", _amount)
GPUS = parsed("n", lambda text: from_centigpus(to_centigpus(_amount(text))))
SAVES = parsed("when", as_saves)
SIZE = parsed("size", parse_size)
DURATION = parsed("duration", as_seconds)


def _record_json(ctx: click.Context, param: click.Parameter, given: bool) -> None:
    ctx.meta["as_json"] = given


def json_option(command: F) -> F:
    from click import option

    add = option("--json", "as_json", is_flag=True, expose_value=False, callback=_record_json, help="Print JSON.")
    return add(command)


def _completer(choices: Callable[[Client], Iterable[tuple[object, str]]]) -> Completer:
    """Complete from the server's (value, description) pairs, and stay quiet if it cannot be reached."""

    def complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        try:
            found = {plain(str(value)): plain(about) for value, about in choices(Client())}
        except FairgpuError:
            return []
        return [CompletionItem(value, help=about or None) for value, about in found.items() if value.startswith(typed)]

    return complete


any_budget = _completer(lambda client: ((b["path"], b["purpose"]) for b in client.budgets()))
leaf_budget = _completer(lambda client: ((b["path"], b["purpose"]) for b in client.budgets() if b["leaf"]))
any_node = _completer(lambda client: ((node["name"], node["state"]) for node in client.nodes()))
any_pool = _completer(lambda client: ((node["pool"], "") for node in client.nodes()))
any_token = _completer(lambda client: ((token["id"], token["name"]) for token in client.tokens()))
recent_job = _completer(lambda client: ((job["id"], job["name"]) for job in client.jobs(limit=200)))
live_job = _completer(lambda client: ((job["id"], job["name"]) for job in client.jobs(live=True)))


def job_ids(command: F) -> F:
    from click import argument

    return argument("ids", metavar="ID...", type=JOB, nargs=-1, required=True, shell_complete=live_job)(command)
