"""The templates' filters, which format times, numbers and messages."""

import re
import shlex
from collections.abc import Callable
from datetime import datetime
from typing import Any

from jinja2 import pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from fairgpu.charts import element
from fairgpu.figures.tally import is_short, is_wasteful
from fairgpu.text import used_outside
from fairgpu.units import DAY, HOUR, MINUTE, SECOND, count, describe_saves, format_duration, format_size

UNKNOWN = "\N{EN DASH}"


def moment(iso: str) -> int:
    return round(datetime.fromisoformat(iso).timestamp() * SECOND)


def roughly(ms: float) -> str:
    """Format a duration coarsely, so that a page does not flicker as it refreshes."""
    unit = SECOND if ms < MINUTE else MINUTE if ms < DAY else HOUR
    return format_duration(round(ms / unit) * unit)


@pass_context
def relative(context: Context, iso: str) -> Markup:
    """`in 5m` or `2h ago`, by the server's clock."""
    ahead = moment(iso) - context["now"]
    words = "now" if abs(ahead) < SECOND else f"in {roughly(ahead)}" if ahead > 0 else f"{roughly(-ahead)} ago"
    return element("time", words, datetime=iso)


def clock(iso: str) -> Markup:
    """Format a time in UTC. The page's script rewrites it in the reader's time zone."""
    return element("time", f"{iso[:16].replace('T', ' ')} UTC", datetime=iso, class_="clock")


def percent(part: float | None) -> str:
    """Never round up to 100%."""
    if part is None:
        return UNKNOWN
    return f"{min(part, 0.999):.1%}" if 0.99 < part < 0.99999 else f"{part:.0%}"


def amount(number: float | None) -> str:
    if number is None:
        return UNKNOWN
    return f"{number:,.0f}" if abs(number) >= 10 else f"{round(number, 1):g}"


def gpus(number: float | None) -> str:
    """Keep two decimals, so that a quarter of a GPU does not read 0.2."""
    return UNKNOWN if number is None else f"{round(number, 2):,.12g}"


def hours(gpu_hours: float | None) -> str:
    """Keep three decimals below one hour, so that the demo's figures do not all read 0."""
    return f"{gpu_hours:.3f}" if gpu_hours and gpu_hours < 1 else amount(gpu_hours)


def sentence(text: str, capital: bool = True) -> Markup:
    """Give a message from the server a capital and a full stop, and mark its `commands` as code."""
    text = (text[:1].upper() + text[1:] if capital else text) + ("" if text.endswith((".", "?")) else ".")
    parts = re.split(r"`([^`]+)`", text)
    return Markup().join(element("code", part) if n % 2 else part for n, part in enumerate(parts))


FILTERS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (amount, count, gpus, hours, is_short, is_wasteful, percent)},
    **{each.__name__: each for each in (clock, moment, relative, roughly, sentence, used_outside)},
    "duration": lambda seconds: format_duration(seconds * SECOND),
    "saves": lambda saves: describe_saves(saves if isinstance(saves, str) else saves * SECOND),
    "size": lambda size: format_size(round(size)),
    "shell": shlex.join,
}
