"""What a check says."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

Status = Literal["ok", "warning", "problem", "skipped"]


class Verdict(NamedTuple):
    status: Status
    message: str
    remedy: str | None = None


Verdicts = Iterator[Verdict]  # none, from a check that does not apply


def ok(message: str) -> Verdict:
    return Verdict("ok", message)


def skipped(message: str) -> Verdict:
    return Verdict("skipped", message)


def warning(message: str, remedy: str) -> Verdict:
    return Verdict("warning", message, remedy)


def problem(message: str, remedy: str) -> Verdict:
    return Verdict("problem", message, remedy)


def from_error(error: Exception, remedy: str) -> Verdict:
    """Where an error has several lines, those after the first are its own remedy."""
    cause, _, own = str(error).partition("\n")
    return problem(f"{cause[:1].upper()}{cause[1:].rstrip('.')}.", own.replace("\n", " ") or remedy)
