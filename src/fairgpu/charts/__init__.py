"""Charts as inline SVG. They need `stylesheet()` on the page, and no script.

Marks are placed in percentages, so a chart fills any width while its text keeps its size. Colours come from classes, so
they follow the light or dark theme. rows.py has the charts for a table's row, and stack.py the one over time.
"""

from importlib.resources import files

from markupsafe import Markup

from fairgpu.charts.rows import bar, delivery_bar, wait_axis, wait_range
from fairgpu.charts.stack import Series, stack_chart
from fairgpu.charts.svg import legend

__all__ = ["Series", "bar", "delivery_bar", "legend", "stack_chart", "stylesheet", "wait_axis", "wait_range"]


def stylesheet() -> Markup:
    return Markup(files(__name__).joinpath("charts.css").read_text(encoding="utf-8"))
