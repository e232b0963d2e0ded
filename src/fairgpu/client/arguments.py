"""Converts the client's arguments to the forms that the API takes."""

import re

from fairgpu.errors import BadInput
from fairgpu.units import SECOND, format_saves, parse_duration, parse_saves


def as_seconds(duration: float | str | None) -> float | None:
    return parse_duration(duration) / SECOND if isinstance(duration, str) else duration


def as_saves(saves: float | str | None) -> float | str | None:
    """Return `notice`, `never` or a number of seconds."""
    if not isinstance(saves, str):
        return saves
    return span / SECOND if (span := parse_saves(saves)) else format_saves(span)


def as_time(time: float | str | None) -> float | str | None:
    """Pass a date on unchanged, and turn a duration ago into seconds."""
    try:
        return time if isinstance(time, str) and re.match(r"[0-9]{4}-[0-9]+-", time) else as_seconds(time)
    except BadInput as error:
        raise BadInput(f"{error}. Or give a date, like 2026-11-01 or 2026-11-01T09:00+01:00") from None


def job_path(id: int | str) -> str:
    if not re.fullmatch(r"[0-9]+(_[0-9]+)?", str(id)):
        raise BadInput(f"{str(id)[:40]!r} is not a job's id: give a number, or ARRAY_INDEX for a task, like '7_3'")
    return f"/jobs/{id}"


def as_segment(name: str) -> str:
    if not name:
        raise BadInput("the name is empty: `fairgpu budget list` and `fairgpu node list` show the names")
    from urllib.parse import quote

    return quote(name, errors="replace")
