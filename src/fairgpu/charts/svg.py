"""The building blocks of every chart. Any string that passes through `element` is escaped unless it is Markup."""

from collections.abc import Iterable

from markupsafe import Markup, escape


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
