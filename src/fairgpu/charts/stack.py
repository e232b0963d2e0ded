"""Quantities stacked over time, under a line that shows their limit."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, pairwise
from typing import NamedTuple

from markupsafe import Markup

from fairgpu.charts.svg import element, percent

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
