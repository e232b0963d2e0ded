"""The rows of the tables of budgets and of people, which the page and its downloads share."""

from typing import Literal, NamedTuple

from fairgpu import wire
from fairgpu.core.budgets import parent_of, within
from fairgpu.reports.report import in_tree_order
from fairgpu.slurm.accounts import is_unused_root

UNDIVIDED = "(undivided)"  # No budget can have this name.


class Row(NamedTuple):
    path: str
    budget: wire.Budget | None  # It is None for a row that is only history.
    now: wire.Usage | None  # It is also None while there are no nodes.
    past: wire.UserShare
    gone: Literal["archived", "removed", "undivided"] | None


class Person(NamedTuple):
    """One user in one budget."""

    user: str
    path: str
    past: wire.UserShare


def rows(budgets: list[wire.Budget], report: wire.Report, pool: str | None, branch: str) -> list[Row]:
    """The budgets in force, and whatever else has hours in the period, so that every level adds up to the one above."""
    known, figures = {budget["path"]: budget for budget in budgets}, report["budgets"]
    live = {
        path: budget
        for path, budget in known.items()
        if not budget["archived"] and (branch or path in figures or not is_unused_root(budget))
    }
    pasts: dict[str, wire.UserShare] = {path: past for path, past in figures.items() if _has_hours(past)}
    parents = {parent_of(path) for path in (*live, *pasts)}
    undivided: dict[str, list[wire.UserShare]] = {}
    for person in people(report, branch):
        if person.path in parents and _has_hours(person.past):
            undivided.setdefault(f"{person.path}/{UNDIVIDED}", []).append(person.past)
    for path, shares in undivided.items():
        past = pasts[path] = total(shares)
        past["delivered"] = min(past["received"] / past["owed"], 1) if past["owed"] else None

    def row(path: str) -> Row:
        past = pasts.get(path) or total([])
        if budget := live.get(path):
            return Row(path, budget, next((use for use in budget["pools"] if use["pool"] == pool), None), past, None)
        return Row(
            path, None, None, past, "undivided" if path in undivided else "archived" if path in known else "removed"
        )

    paths = in_tree_order([*live, *pasts, *([branch] if branch in known or branch in figures else [])])
    return [row(path) for path in paths if not branch or within(path, branch)]


def people(report: wire.Report, branch: str) -> list[Person]:
    """Each user of the branch, in each of their budgets there. Those who fell furthest short come first."""
    found = (Person(user, *each) for user, figures in report["users"].items() for each in figures["budgets"].items())
    shown = (person for person in found if not branch or within(person.path, branch))
    return sorted(shown, key=lambda person: min(person.past["received"] - person.past["owed"], 0))


def total(shares: list[wire.UserShare]) -> wire.UserShare:
    """Add up the hours. What was delivered does not add up, so it is left unknown."""
    return wire.UserShare(
        owed=sum(share["owed"] for share in shares),
        received=sum(share["received"] for share in shares),
        spare=sum(share["spare"] for share in shares),
        delivered=None,
        lost_funded=sum(share["lost_funded"] for share in shares),
        lost_spare=sum(share["lost_spare"] for share in shares),
    )


def _has_hours(past: wire.UserShare) -> bool:
    return bool(past["owed"] or past["received"] or past["spare"])
