"""Reads progress from lines such as `fairgpu: steps=1200 tokens=5e9` in a job's output."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from fairgpu.executors.base import AttemptId, LogChunk

MARK = b"fairgpu: "
MAX_UNITS = 8
LARGEST = 1e18
LONGEST_LINE = 500
MOST_LINES = 100  # Only so many progress lines are read from the end of the new output.
MOST_BYTES = 1 << 20  # At least so many bytes are read from its end.

_PAIR = re.compile(rb"([a-z][a-z0-9_]{0,31})=((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]{1,3})?)")
_LINE_END = re.compile(rb"[\r\n]")

Counters = dict[str, float]


def counters_in(output: bytes) -> Counters:
    """The highest value of each unit. Only lines that have ended count."""
    found: Counters = {}
    at = len(output)
    for _ in range(MOST_LINES):
        if (at := output.rfind(MARK, 0, at)) < 0:
            break
        if end := _LINE_END.search(output, at, at + LONGEST_LINE):
            for word in output[at + len(MARK) : end.start()].lower().split():
                if (pair := _PAIR.fullmatch(word.rstrip(b","))) and (value := float(pair[2])) <= LARGEST:
                    raise_to(found, {pair[1].decode(): value})
    return found


def raise_to(counters: Counters, newer: Counters) -> None:
    for unit, value in newer.items():
        if unit in counters or len(counters) < MAX_UNITS:
            counters[unit] = max(value, counters.get(unit, 0))


class Logs:
    """Follows the first and last rank of each attempt, since frameworks print from one or the other."""

    def __init__(self, read_log: Callable[[AttemptId, int, int, int], LogChunk]) -> None:
        self._read_log = read_log
        self._readers: dict[AttemptId, list[LogReader]] = {}
        self._highest: dict[AttemptId, Counters] = {}
        self._ended: dict[AttemptId, int] = {}
        self._news: dict[AttemptId, Counters] = {}

    def ended(self, attempt: AttemptId, ranks: int) -> None:
        self._ended[attempt] = ranks

    def read(self, live: Mapping[AttemptId, int]) -> dict[AttemptId, Counters]:
        """Return the counters of attempts that have reported or ended. `live` has each attempt's number of ranks."""
        attempts, ended, self._ended = {**live, **self._ended}, self._ended, {}
        for attempt, ranks in attempts.items():
            if attempt not in self._readers:
                self._readers[attempt] = [LogReader(partial(self._read_log, attempt, r)) for r in {0, ranks - 1}]
            highest = self._highest.setdefault(attempt, {})
            before = dict(highest)
            for reader in self._readers[attempt]:
                with suppress(OSError):
                    raise_to(highest, reader.news(attempt in ended))
            if highest and (attempt in ended or highest != before):
                self._news[attempt] = dict(highest)
        for attempt in [attempt for attempt in self._readers if attempt in ended or attempt not in live]:
            del self._readers[attempt], self._highest[attempt]
        return self._news

    def acknowledge(self) -> None:
        """Until this is called, `read` repeats what it returned."""
        self._news = {}


class LogReader:
    """Follows one log. Counters only grow, so it may skip to the end of one that grows too fast to read."""

    def __init__(self, read: Callable[[int, int], LogChunk]) -> None:
        self._read = read
        self._offset = 0
        self._unfinished = b""

    def news(self, ended: bool = False) -> Counters:
        if (end := self._read(self._offset, 0).end) > self._offset + 2 * MOST_BYTES:
            self._offset, self._unfinished = end - MOST_BYTES, b""
        output = self._unfinished
        for _ in range(4):  # A chunk stops at the end of one of the log's files.
            data, self._offset, _ = self._read(self._offset, 2 * MOST_BYTES)
            output += data
            if not data or len(output) >= 2 * MOST_BYTES:
                break
        self._unfinished = re.split(_LINE_END, output[-LONGEST_LINE:])[-1]
        return counters_in(output + b"\n" if ended else output)
