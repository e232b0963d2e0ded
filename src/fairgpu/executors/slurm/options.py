"""fairgpu's own options, which a job gives in its comment, as in --comment="fairgpu: saves=notice grace=2m".

They end at a semicolon, or at the first word that is plainly not meant as one. The rest of the comment is its owner's.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

from fairgpu.errors import BadInput
from fairgpu.units import exact_duration, format_saves, parse_duration, parse_saves

Values = Mapping[str, int | None]  # Times are milliseconds. An option that takes no value has None.

CONTRACTS = ("spare", "debug", "min-runtime")  # A job may give only one of these.
_FLAGS = ("spare", "debug")
_PARSERS: dict[str, Callable[[str], int | None]] = {
    "saves": parse_saves,
    "grace": parse_duration,
    "min-runtime": parse_duration,
}
_NAMES = (*_FLAGS, *_PARSERS)
_START = re.compile(r"(?<![\w/.\[-])fairgpu(?:\s*:|(?=\s+(?:--|(?:saves|grace|min.runtime)=|(?:spare|debug)$)))", re.I)
_WORD = re.compile(r"""[\s,]*(?P<all>(?P<dashes>-*)(?P<name>\w[\w-]*)(?:\s*[=:]\s*(?P<value>[^\s,;)\]]*))?)""")
_VALUE = re.compile(r"\s+([^\s,;)\]]+)")


class Options(NamedTuple):
    values: Values
    span: tuple[int, int] | None = None  # They take up this part of the comment.
    problem: str | None = None
    mended: str = ""  # If there is a problem, this is the comment that was probably meant.


@lru_cache(maxsize=10_000)
def parse(comment: str) -> Options:
    for start in _START.finditer(comment):
        if (found := _parse_from(comment, start)).values or found.problem:
            return found
    return Options({})


def _parse_from(comment: str, start: re.Match[str]) -> Options:
    values: dict[str, int | None] = {}
    at = start.end()
    while word := _WORD.match(comment, at):
        name, value, end = word["name"].lower().replace("_", "-"), word["value"], word.end()
        meant = next(iter(get_close_matches(name, _NAMES, n=1, cutoff=0.75)), None)
        is_option = bool(word["dashes"]) or "=" in word["all"]
        following = _VALUE.match(comment, end) if meant in _PARSERS and value is None else None
        if following and (is_option or following[1][0].isdigit() or _close_saves(following[1])):
            value, end, is_option = following[1], following.end(), True
        after = _WORD.match(comment, end)
        is_last = not after or after["name"].lower().replace("_", "-") in _NAMES
        if not (is_option or name in _FLAGS or (meant and is_last)):
            break
        try:
            values[name] = _value(name, value, values)
        except BadInput as error:
            guess = "" if meant == name and name in CONTRACTS and values.keys() & CONTRACTS else _guess(meant, value)
            mended = comment[: word.start("all")] + guess + comment[end:]
            return Options({}, problem=f"{comment[word.start('all') : end][:40]!r}: {error}", mended=mended.strip())
        at = end
    return Options(values, (start.start(), at))


def _value(name: str, text: str | None, earlier: Values) -> int | None:
    if name not in _NAMES:
        raise BadInput(f"the options are {', '.join(_NAMES)}, and a semicolon ends them")
    if name in CONTRACTS and (others := (earlier.keys() & CONTRACTS) - {name}):
        raise BadInput(f"it conflicts with {others.pop()}")
    if name in _PARSERS:
        return _PARSERS[name]((text or "").strip("'\"").rstrip("."))
    if text is not None:
        raise BadInput("it takes no value")
    return None


def _close_saves(text: str) -> list[str]:
    return get_close_matches(text.lower(), ("notice", "never"), n=1, cutoff=0.7)


def _guess(name: str | None, text: str | None) -> str:
    if name not in _PARSERS:
        return name or ""
    for value in text or "", *_close_saves(text or ""), f"{text}{'s' if name == 'grace' else 'm'}":
        with suppress(BadInput):
            _PARSERS[name](value)
            return f"{name}={value}"
    return f"{name}={'notice' if name == 'saves' else '5m'}"


def write(values: Values, comment: str = "") -> str:
    """Return the comment with these options in place of those that it had."""
    words = [
        name if name in _FLAGS else f"{name}={format_saves(value) if name == 'saves' else exact_duration(value or 0)}"
        for name, value in values.items()
    ]
    start, end = parse(comment).span or (0, 0)
    pieces = f"fairgpu: {' '.join(words)}" if words else "", comment[:start], comment[end:]
    return "; ".join(filter(None, (piece.strip(" ,;") for piece in pieces)))
