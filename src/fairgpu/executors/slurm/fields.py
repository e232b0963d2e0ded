"""Parses the values that Slurm's commands print. Each function raises ValueError for text that it does not know."""

import re
from functools import lru_cache

from fairgpu.executors.slurm.records import Gres
from fairgpu.slurm.notation import expand_hosts, parse_time

MEGABYTE = 1 << 20
_NOTHING = frozenset({"", "(null)", "N/A", "None", "NONE", "None assigned", "Unknown"})
_COUNT = re.compile(r"([0-9]+(?:\.[0-9]+)?)([KMGTP]?)", re.IGNORECASE)


def text(value: str) -> str:
    return "" if value == "(null)" else value


def number(value: str) -> int | None:
    """Parse a count or a moment. Slurm has many words for one that is not set, and 0 is one of them."""
    return int(value) or None if value.isdecimal() else None


def amount(value: str, unit: int = 1) -> int:
    """Parse 2, 1500M or 62.50G. A bare number counts in `unit`."""
    if not (found := _COUNT.fullmatch(value)):
        raise ValueError(f"{value[:40]!r} is not an amount")
    return round(float(found[1]) * (1024 ** ("KMGTP".index(found[2].upper()) + 1) if found[2] else unit))


@lru_cache(maxsize=1024)
def length(value: str) -> int | None:
    """Parse a time limit into seconds. Slurm prints a word for one that is not set, or longer than a year."""
    return parse_time(value) or None if value[:1].isdecimal() else None


@lru_cache(maxsize=4096)
def hosts(value: str) -> tuple[str, ...]:
    return () if value in _NOTHING else tuple(expand_hosts(value))


@lru_cache(maxsize=1024)
def gres(value: str) -> tuple[Gres, ...]:
    """Parse a list such as gpu:h100:4(S:0-1),shard:8. A job's entries begin with gres: or gres/, by Slurm's release."""
    found = []
    for entry in [] if value in _NOTHING else re.sub(r"\([^()]*\)", "", value).split(","):
        if entry.startswith(("cpu=", "cpu:", "license")):  # Later releases list these among a task's resources.
            continue
        name, *rest = re.split("[:=]", re.sub("^gres[:/]", "", entry))
        count = amount(rest.pop()) if rest and _is_count(rest[-1], len(rest)) else 1
        kinds = [word for word in rest if word not in ("no_consume", "")]
        found.append(Gres(name, kinds[0] if kinds else None, count))
    return tuple(found)


def _is_count(word: str, words: int) -> bool:
    return bool(_COUNT.fullmatch(word)) and (words > 1 or "." not in word)


@lru_cache(maxsize=4096)
def totals(value: str) -> dict[str, int]:
    """Parse a list such as cpu=2,mem=4G,gres/gpu=1. The result is shared, so do not change it."""
    entries = (entry.partition("=") for entry in value.split(","))
    return {
        name: amount(count, MEGABYTE if name == "mem" else 1) for name, _, count in entries if _COUNT.fullmatch(count)
    }


def indices(value: str) -> tuple[int, ...]:
    """Parse a list such as 0-1,3."""
    return () if value in _NOTHING else tuple(map(int, expand_hosts(f"[{value}]")))


def settings(value: str) -> dict[str, str]:
    """Parse the Key=value words of scontrol. Free text comes late in a record, so the first use of a key counts."""
    return dict(reversed(re.findall(r"(?<!\S)([\w/:]+)=(\S*)", value)))
