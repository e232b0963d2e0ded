"""Charts that fit in one row of a table. `whole` is the value at the right edge, and is the same for every row."""

from collections.abc import Iterable
from math import log

from markupsafe import Markup

from fairgpu.charts.svg import element, percent, strip


def bar(parts: Iterable[tuple[float, str]], whole: float) -> Markup:
    """Draws the parts end to end. Each part is a value and the CSS class that paints it."""
    return strip(*_rectangles(parts, whole))


def delivery_bar(owed: float, received: float, whole: float) -> Markup:
    """What was received, with a tick at what was owed, and the difference in a colour of its own."""
    parts = [(min(owed, received), "received"), (received - owed, "surplus"), (owed - received, "shortfall")]
    x = percent(owed, whole)
    tick = [element("line", x1=x, x2=x, y1=0, y2="100%", class_="tick")] if owed else []
    return strip(*_rectangles(parts, whole), *tick)


def _rectangles(parts: Iterable[tuple[float, str]], whole: float) -> Iterable[Markup]:
    left = 0.0
    for value, paint in parts:
        if value > 0:
            yield element(
                "rect", x=percent(left, whole), y="15%", width=percent(value, whole), height="70%", class_=paint
            )
            left += value


# Waits, in seconds, have the same logarithmic scale in every chart, so that any two can be compared.
_TICKS = {1: "≤1s", 60: "1m", 3600: "1h", 86_400: "1d", 30 * 86_400: "30d"}


def wait_axis() -> Markup:
    return strip(*(element("text", label, x=_x(at), y="75%", text_anchor="middle") for at, label in _TICKS.items()))


def wait_range(median: float, p90: float, longest: float) -> Markup:
    """A dot at the median, a bar to the 90th percentile, and a thin line to the longest wait, all in seconds."""
    return strip(
        *(element("line", x1=_x(at), x2=_x(at), y1="-35%", y2="135%", class_="grid") for at in _TICKS),
        element("line", x1=_x(p90), x2=_x(longest), y1="50%", y2="50%", class_="whisker"),
        element("line", x1=_x(median), x2=_x(p90), y1="50%", y2="50%", class_="range"),
        element("circle", cx=_x(median), cy="50%", r=5, class_="dot"),
    )


def _x(seconds: float) -> str:
    return percent(0.04 + 0.92 * min(1, log(max(1, seconds), max(_TICKS))))
