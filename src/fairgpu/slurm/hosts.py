"""Slurm's host lists, such as gpu[08-10,12],login."""

from __future__ import annotations

import re
from itertools import groupby, product

_HOST = r"(?:[^\s,\[\]]|\[[0-9]{1,9}(?:[-,][0-9]{1,9})*\])+"
_MOST = 65536


def expand(text: str) -> list[str]:
    if re.sub(_HOST, "", text).strip(", \t\n"):
        raise ValueError(f"Invalid hostlist: {text}")
    names = []
    for host in re.findall(_HOST, text):
        parts = re.split(r"[\[\]]", host)
        for choice in product(*(_numbers(part) if place % 2 else [part] for place, part in enumerate(parts))):
            names.append("".join(choice))
            if len(names) > _MOST:
                raise ValueError(f"Too many hosts: {text}")
    return names


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for each in ranges.split(","):
        first, _, last = each.partition("-")
        span = range(int(first), int(last or first) + 1)
        if not 0 < len(span) <= _MOST:
            raise ValueError(f"Invalid range: {each}")
        numbers += (str(number).zfill(len(first)) for number in span)
    return numbers


def _split(name: str) -> tuple[str, str]:
    """Its prefix, and the digits at its end."""
    prefix = name.rstrip("0123456789")
    return prefix, name[len(prefix) :]


def compress(names: list[str], sort: bool = False) -> str:
    """The reverse of `expand`."""
    hosts, parts = [], [_split(name) for name in names]
    if sort:
        parts.sort(key=lambda host: (host[0], int(host[1] or -1)))
    for (prefix, numbered), group in groupby(parts, lambda host: (host[0], bool(host[1]))):
        numbers = [digits for _, digits in group]
        if not numbered or len(numbers) == 1:
            hosts += [prefix + digits for digits in numbers]
            continue
        runs: list[list[str]] = []
        for digits in numbers:
            if runs and digits == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
                runs[-1][1:] = [digits]
            else:
                runs.append([digits])
        hosts.append(f"{prefix}[{','.join(map('-'.join, runs))}]")
    return ",".join(hosts)
