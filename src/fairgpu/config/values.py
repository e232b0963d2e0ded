"""Values from a YAML file. Each stays text until its reader asks for a type, and knows its place."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fairgpu.errors import BadInput, did_you_mean
from fairgpu.units import parse_duration

Reader = Callable[["Value"], Any]

_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Value:
    content: str | list[Value] | dict[str, Value]
    filename: str
    line: int
    key: str = ""  # the key that it stands under
    empty: bool = False  # nothing was written, or `null`

    def error(self, problem: str) -> BadInput:
        return BadInput(f"{self.filename}, line {self.line}: {problem}")

    def expected(self, what: str) -> BadInput:
        if isinstance(self.content, str):
            found = repr(self.content[:60]) if self.content else "empty"
        else:
            found = "a list" if isinstance(self.content, list) else "a mapping"
        return self.error(f"{self._label} must be {what}, but is {found}")

    @property
    def _label(self) -> str:
        return repr(self.key[:80]) if self.key else "the file"

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Adds this place to a refusal from code that knows nothing of files."""
        try:
            yield
        except BadInput as error:
            raise self.error(str(error)) from None

    def text(self) -> str:
        if not isinstance(self.content, str):
            raise self.expected("text (put quotes around it)")
        return self.content.strip()

    def matching(self, pattern: str, what: str) -> str:
        """Text of that shape, in ASCII. `what` describes the shape to the user."""
        if not re.fullmatch(pattern, self.text(), re.ASCII):
            raise self.expected(what)
        return self.text()

    def number(self, most: float, suffix: str = "") -> float:
        word = self.content.strip().removesuffix(suffix).strip() if isinstance(self.content, str) else ""
        if not _NUMBER.fullmatch(word) or not 0 <= float(word) <= most:
            raise self.expected(f"a number from 0 to {most:,.0f}")
        return abs(float(word))  # never -0.0

    def whole(self, least: int, most: int) -> int:
        word = self.content.strip() if isinstance(self.content, str) else ""
        if not _NUMBER.fullmatch(word) or not least <= float(word) <= most or float(word) % 1:
            raise self.expected(f"a whole number from {least:,} to {most:,}")
        return int(float(word))

    def duration(self) -> int:
        if not isinstance(self.content, str):
            raise self.expected("a duration such as 90s, 15m or 7d")
        try:
            return parse_duration(self.content)
        except BadInput as error:
            raise self.error(f"{self.key}: {error}") from None

    def positive_duration(self) -> int:
        if not (duration := self.duration()):
            raise self.expected("longer than 0")
        return duration

    def items(self) -> list[Value]:
        if not isinstance(self.content, list):
            raise self.expected("a list, as in [a, b]")
        return self.content

    def entries(self) -> dict[str, Value]:
        """A mapping whose keys the user chooses."""
        if self.empty:
            return {}
        if not isinstance(self.content, dict):
            raise self.expected("a mapping, as in {key: value}")
        return self.content

    def fields(self, readers: Mapping[str, Reader], required: Collection[str] = ()) -> dict[str, Any]:
        """A mapping with known keys, each read by its reader. A key that is left empty counts as absent."""
        given: dict[str, Value] = {}
        for written, value in self.entries().items():
            key = written.lower().replace("-", "_")
            if key not in readers:
                hint = "Put a space after the colon." if ":" in key else did_you_mean(key, list(readers))
                raise value.error(f"unknown key {written[:80]!r}. {hint}")
            if key in given:
                raise value.error(f"{key!r} is already given on line {given[key].line}: remove one of them")
            given[key] = value
        for key in required:
            if key not in given or given[key].empty:
                raise self.error(f"{key!r} is missing from {self._label}: add it")
        return {key: readers[key](value) for key, value in given.items() if not value.empty}


def unread(value: Value) -> Value:
    """The reader for a field that can be read only once its siblings are known."""
    return value
