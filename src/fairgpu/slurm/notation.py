"""How Slurm writes host lists, times, patterns for file names, and options.

Jobs run a copy of this file, so it uses only the standard library of Python 3.9.
"""

from __future__ import annotations

import re
import time
from itertools import groupby, product

KILL_WAIT = 30  # By default Slurm leaves this many seconds between TERM and KILL.
FIELD = re.compile(r"%([0-9]*)(.?)", re.DOTALL)  # It matches the width and the letter of a field such as %3a.

_NOT_AN_ARRAY = 4294967294  # Slurm fills %a with this outside an array.
_WIDEST_FIELD = 10
_HOST = r"(?:[^\s,\[\]]|\[[0-9]{1,9}(?:[-,][0-9]{1,9})*\])+"
_MOST_HOSTS = 65536


def expand_hosts(text: str) -> list[str]:
    """Spell out a list such as gpu[08-10,12],login. Raises ValueError if it is malformed or too long."""
    if re.sub(_HOST, "", text).strip(", \t\n"):
        raise ValueError(f"Invalid hostlist: {text}")
    names = []
    for host in re.findall(_HOST, text):
        parts = re.split(r"[\[\]]", host)
        for choice in product(*(_numbers(part) if place % 2 else [part] for place, part in enumerate(parts))):
            names.append("".join(choice))
            if len(names) > _MOST_HOSTS:
                raise ValueError(f"Too many hosts: {text}")
    return names


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for each in ranges.split(","):
        first, _, last = each.partition("-")
        span = range(int(first), int(last or first) + 1)
        if not 0 < len(span) <= _MOST_HOSTS:
            raise ValueError(f"Invalid range: {each}")
        numbers += (str(number).zfill(len(first)) for number in span)
    return numbers


def _split(name: str) -> tuple[str, str]:
    """Split a host's name into its prefix and the digits at its end."""
    prefix = name.rstrip("0123456789")
    return prefix, name[len(prefix) :]


def compress_hosts(names: list[str], sort: bool = False) -> str:
    """Write names as a host list."""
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


def parse_time(text: str) -> int:
    """The seconds in M, M:S, H:M:S, D-H, D-H:M or D-H:M:S, and 0 for no limit."""
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return 0
    if not (found := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", text)):
        raise ValueError(text)
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units))


def format_time(length: float | None, short: bool = False) -> str:
    """Write seconds as scontrol does, or with `short` as squeue does."""
    if length is None:
        return "UNLIMITED"
    days, rest = divmod(max(int(length), 0), 86400)
    clock = time.strftime("%H:%M:%S", time.gmtime(rest))
    if days:
        return f"{days}-{clock}"
    return re.sub("^(00:)?0?", "", clock) if short else clock


def format_date(at: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(at))


def job_fields(job: int, task: tuple[int, int] | None, name: str, user: str, node: str, rank: int) -> dict[str, str]:
    """The value of each letter that a pattern such as logs/%x-%3a.out may use."""
    array, index = task or (job, _NOT_AN_ARRAY)
    fields = dict(j=job, J=job, A=array, a=index, n=rank, t=rank, x=name, u=user, N=node, s="batch")  # noqa: C408
    return {letter: str(value) for letter, value in fields.items()}


def fill_pattern(pattern: str, fields: dict[str, str]) -> str:
    def one(field: re.Match[str]) -> str:
        width, letter = field.groups()
        if letter not in fields:
            return "%" if letter == "%" else field[0]
        value = fields[letter].replace("/", "_")
        is_number = letter not in "xuN" and value[:1].isdigit()
        return value.zfill(min(int(width or 0), _WIDEST_FIELD)) if is_number else value

    return FIELD.sub(one, pattern)


def fill_as_slurm(pattern: str, fields: dict[str, str]) -> str:
    """Like `fill_pattern`, except that a backslash anywhere turns every field off."""
    return pattern.replace("\\", "") if "\\" in pattern else fill_pattern(pattern, fields)


def pattern_letters(pattern: str) -> set[str]:
    return set() if "\\" in pattern else {letter for _, letter in FIELD.findall(pattern)}


def option_table(text: str) -> dict[str, tuple[str, str]]:
    """Map each option's long name to its letter, and to `=` if it needs a value or `?` if it may have one.

    The text has a word for each option, such as `n,ntasks=`, `K,kill-on-bad-exit?` or `exact`.
    """
    entries = (word.rpartition(",") for word in text.split())
    return {name.rstrip("=?"): (letter, name[-1] if name[-1] in "=?" else "") for letter, _, name in entries}


def tres_per_task(cpus: object, gpus: object) -> str | None:
    """Write SLURM_TRES_PER_TASK, which Slurm 24.11 sets in place of SLURM_GPUS_PER_TASK. `gpus` is like 2 or h100:2."""
    entries = [f"cpu={cpus}"] if cpus else []
    if gpus:
        entries.append("=".join(f"gres/gpu:{gpus}".rsplit(":", 1)))
    return ",".join(entries) or None


def slurm_variables(values: dict[str, object]) -> dict[str, str]:
    """Turn {"JOB_ID JOBID": 7} into SLURM_JOB_ID and SLURM_JOBID. A value of None sets nothing."""
    given = ((names.split(), value) for names, value in values.items() if value is not None)
    return {f"SLURM_{name}": str(value) for names, value in given for name in names}
