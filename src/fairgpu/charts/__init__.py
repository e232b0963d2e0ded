"""Charts as inline SVG. They need `stylesheet()` on the page, and no script.

Marks are placed in percentages, so a chart fills any width while its text keeps its size. Colours come from classes, so
they follow the light or dark theme. Every string is escaped unless it is Markup.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import count, pairwise
from math import log
from typing import NamedTuple

from markupsafe import Markup, escape


def stylesheet() -> Markup:
    return Markup(files(__name__).joinpath("charts.css").read_text(encoding="utf-8"))


def element(name: str, *children: str, **attributes: object) -> Markup:
    """`class_` and `aria_label` become `class` and `aria-label`."""
    pairs = "".join(f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{pairs}>{Markup().join(children)}</{name}>")


def percent(value: float, whole: float = 1.0) -> str:
    return f"{round(100 * value / whole, 2) if whole else 0:g}%"


def strip(*marks: str) -> Markup:
    """A chart of one line, for a table's row. The row must give the numbers too, so screen readers skip it."""
    return element("svg", *marks, class_="chart strip", aria_hidden="true")


def legend(entries: Iterable[tuple[str, str]]) -> Markup:
    """Each entry is a label and the class that paints its marks."""
    items = (element("li", element("i", class_=paint), element("bdi", label)) for label, paint in entries)
    return element("ul", *items, class_="legend")


# These charts fit in one row of a table. `whole` is the value at the right edge, and is the same for every row.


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


# This chart stacks quantities over time, under a line that shows their limit.
_SIDE = 1000  # The areas are drawn on a square, which the browser stretches.


class Series(NamedTuple):
    label: str
    paint: str  # This CSS class is one of "series-0" to "series-6", "others" or "spare".
    values: Sequence[float]


def stack_chart(
    title: str, series: Sequence[Series], limit: Series, edges: Sequence[float], ticks: Mapping[float, str]
) -> Markup:
    """Value i holds from `edges[i]` to `edges[i + 1]`. Edges and ticks are places on the time axis, from 0 to 1."""
    top = max([1.0, *limit.values, *map(sum, zip(*(each.values for each in series), strict=True))])

    def outline(values: Sequence[float]) -> list[str]:
        """A line through the middle of each step, which is level at both ends."""
        middles = [(left + right) / 2 for left, right in pairwise(edges)]
        points = zip([0, *middles, 1], [*values[:1], *values, *values[-1:]], strict=False)
        return [f"{x * _SIDE:.0f},{(1 - y / top) * _SIDE:.0f}" for x, y in points]

    marks, floor = [], [0.0] * len(limit.values)
    for label, paint, values in series:
        ceiling = [below + value for below, value in zip(floor, values, strict=True)]
        points = " ".join(outline(ceiling) + outline(floor)[::-1])
        marks.append(element("polygon", element("title", label), points=points, class_=f"area {paint}"))
        floor = ceiling
    marks.append(element("polyline", points=" ".join(outline(limit.values)), class_=limit.paint))
    plot = element("svg", *marks, viewBox=f"0 0 {_SIDE} {_SIDE}", preserveAspectRatio="none")
    chart = element("svg", *_value_axis(top), *_time_axis(ticks), plot, class_="chart", role="img", aria_label=title)
    return element("div", chart, class_="stack")


def _value_axis(top: float) -> Iterator[Markup]:
    """Labels round numbers, and also the top, which is usually the size of the cluster."""
    step = next(m * 10**power for power in count() for m in (1, 2, 5) if m * 10**power >= top / 5)
    for value in [*(value for value in range(0, int(top), step) if value < 0.9 * top), top]:
        y = percent(top - value, top)
        yield element("line", x1=0, x2="100%", y1=y, y2=y, class_="grid")
        yield element("text", f"{value:,.0f}", x=-6, y=y, dy="0.35em", text_anchor="end")


def _time_axis(ticks: Mapping[float, str]) -> Iterator[Markup]:
    for at, label in ticks.items():
        x = percent(at)
        yield element("line", x1=x, x2=x, y1=0, y2="102%", class_="grid")
        yield element("text", label, x=x, y="100%", dy="1.6em", text_anchor="middle")
