"""Slurm's patterns for the names of files, such as logs/%x-%3a.out."""

from __future__ import annotations

import re

FIELD = re.compile(r"%([0-9]*)(.?)", re.DOTALL)
_NOT_AN_ARRAY = 4294967294  # This is what Slurm makes of %a.
_WIDEST = 10


def job_fields(job: int, task: tuple[int, int] | None, name: str, user: str, node: str, rank: int) -> dict[str, str]:
    array, index = task or (job, _NOT_AN_ARRAY)
    fields = dict(j=job, J=job, A=array, a=index, n=rank, t=rank, x=name, u=user, N=node, s="batch")  # noqa: C408
    return {letter: str(value) for letter, value in fields.items()}


def fill(pattern: str, fields: dict[str, str]) -> str:
    def one(field: re.Match[str]) -> str:
        width, letter = field.groups()
        if letter not in fields:
            return "%" if letter == "%" else field[0]
        value = fields[letter].replace("/", "_")
        return value.zfill(min(int(width or 0), _WIDEST)) if letter not in "xuN" and value[:1].isdigit() else value

    return FIELD.sub(one, pattern)


def fill_as_slurm(pattern: str, fields: dict[str, str]) -> str:
    """There a backslash turns every field off."""
    return pattern.replace("\\", "") if "\\" in pattern else fill(pattern, fields)


def letters(pattern: str) -> set[str]:
    return set() if "\\" in pattern else {letter for _, letter in FIELD.findall(pattern)}
