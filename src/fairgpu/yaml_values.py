"""Reads a YAML file into Values. Each stays text until its reader asks for a type, and knows its line for errors.

The tree is built from the parser's events, so that limits hold while it is read, and so that YAML never guesses a type:
`no`, `1.10` and `8:00:00` stay as they were written.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from fairgpu.errors import BadInput, did_you_mean
from fairgpu.units import format_size, parse_duration

Reader = Callable[["Value"], Any]

_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Value:
    content: str | list[Value] | dict[str, Value]
    filename: str
    line: int
    key: str = ""  # The value stands under this key.
    empty: bool = False  # Nothing was written, or `null`.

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
        return abs(float(word))  # This turns -0.0 into 0.0.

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


MAX_BYTES = 1 << 20
MAX_NESTING = 32
MAX_VALUES = 100_000  # Every alias counts as if it were written out.

# Escapes in double quotes can spell characters that drive a terminal, or that no database stores.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def parse_document(text: str, filename: str) -> Value:
    if len(text) > MAX_BYTES:
        raise BadInput(f"{filename} is larger than the limit of {format_size(MAX_BYTES)}")
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # Pasting from a web page leaves these.
    try:
        return _Builder(YAML(typ="safe", pure=True).parse(text), filename).document()
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BadInput(f"{filename}, line {line}: remove the control character {text[error.position]!r}") from None
    except MarkedYAMLError as error:
        raise _syntax_error(error, text, filename) from None
    # The parser raises these for an unknown %YAML version or a bad \U escape.
    except (AssertionError, ValueError, OverflowError):
        raise BadInput(f"{filename} is not valid YAML: check its %YAML line and its backslashes") from None


def _syntax_error(error: MarkedYAMLError, text: str, filename: str) -> BadInput:
    line = error.problem_mark.line + 1
    problem = f"this is not valid YAML ({error.problem})"
    if "\t" in "".join(text.split("\n")[line - 1 : line]):
        problem = "YAML does not allow a tab here: use spaces"
    elif error.context_mark and error.context_mark.line + 1 < line:
        problem += f": check the indentation, brackets and quotes from line {error.context_mark.line + 1} on"
    else:
        problem += ": check the indentation, brackets and quotes, and that a space follows each colon"
    return BadInput(f"{filename}, line {line}: {problem}")


class _Builder:
    def __init__(self, stream: Iterator[Any], filename: str) -> None:
        self._stream = stream
        self._filename = filename
        self._anchors: dict[str, tuple[Value, int]] = {}  # Each anchor comes with the number of values in it.
        self._count = 0

    def document(self) -> Value:
        root = Value("", self._filename, 1, empty=True)
        for event in self._stream:
            if isinstance(event, events.NodeEvent) and not (value := self._value(event, "", 0)).empty:
                if not root.empty:
                    raise value.error("a second YAML document starts here: remove the '---' above it")
                root = value
        return root

    def _value(self, event: Any, key: str, depth: int) -> Value:
        value = Value("", self._filename, event.start_mark.line + 1, key)
        if depth > MAX_NESTING:
            raise value.error(f"this is nested deeper than the limit of {MAX_NESTING} levels")
        before = self._count
        self._count += 1
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise value.error(f"{'*' + event.anchor[:80]!r} refers to no finished anchor above it")
            anchored, size = self._anchors[event.anchor]
            self._count += size
            value = replace(anchored, key=key)
        elif isinstance(event, events.ScalarEvent):
            if unsafe := _UNSAFE.search(event.value):
                raise value.error(f"remove the control character {unsafe[0]!r}, or use single quotes to keep a '\\'")
            value = replace(value, content=event.value, empty=not event.style and event.value in ("", "~", "null"))
        elif isinstance(event, events.SequenceStartEvent):
            value = replace(value, content=[self._value(item, key, depth + 1) for item in self._until_end()])
        else:
            value = replace(value, content=self._mapping(depth + 1))
        if self._count > MAX_VALUES:
            raise value.error(f"the file holds more than the limit of {MAX_VALUES:,} values, counting aliases in full")
        if event.anchor and not isinstance(event, events.AliasEvent):
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _mapping(self, depth: int) -> dict[str, Value]:
        entries: dict[str, Value] = {}
        for event in self._until_end():
            name = self._value(event, "", depth)
            if not isinstance(name.content, str):
                raise name.error("a key must be a name, not a list or a mapping")
            key = name.text()
            if key in entries:
                raise name.error(f"{key[:80]!r} is already given on line {entries[key].line}: remove one of them")
            entries[key] = replace(self._value(next(self._stream), key, depth), line=name.line)
        if merged := entries.pop("<<", None):
            for source in merged.content if isinstance(merged.content, list) else [merged]:
                entries = source.entries() | entries
        return entries

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            yield event
