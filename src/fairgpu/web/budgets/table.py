"""The rows of the tables of budgets and of people, which the page and its downloads share."""

from typing import Literal, NamedTuple

from fairgpu import wire
from fairgpu.core.budgets import within
from fairgpu.reports.period import UNDIVIDED
from fairgpu.reports.report import in_tree_order
from fairgpu.slurm.accounts import is_unused_root

_NO_HOURS = wire.UserShare(owed=0, received=0, spare=0, delivered=None, lost_funded=0, lost_spare=0)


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

    def row(path: str) -> Row:
        past = pasts.get(path, _NO_HOURS)
        if budget := live.get(path):
            return Row(path, budget, next((use for use in budget["pools"] if use["pool"] == pool), None), past, None)
        if path.endswith(UNDIVIDED):
            return Row(path, None, None, past, "undivided")
        return Row(path, None, None, past, "archived" if path in known else "removed")

    paths = in_tree_order([*live, *pasts, *([branch] if branch in known or branch in figures else [])])
    return [row(path) for path in paths if not branch or within(path, branch)]


def people(report: wire.Report, branch: str) -> list[Person]:
    """Each user of the branch, in each of their budgets there. Those who fell furthest short come first."""
    found = (Person(user, *each) for user, figures in report["users"].items() for each in figures["budgets"].items())
    shown = (person for person in found if not branch or within(person.path, branch))
    return sorted(shown, key=lambda person: min(person.past["received"] - person.past["owed"], 0))


def _has_hours(past: wire.UserShare) -> bool:
    return bool(past["owed"] or past["received"] or past["spare"])
