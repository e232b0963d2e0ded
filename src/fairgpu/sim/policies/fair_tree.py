"""Slurm's Fair Tree: siblings are ordered by shares over decayed usage, and each branch is wholly ahead of the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from math import inf, log
from operator import itemgetter
from typing import Generic, TypeVar

from fairgpu.units import DAY

HALF_LIFE = 7 * DAY

User = TypeVar("User")


class DecayedUsage:
    """GPU time, each moment of which counts half as much after every HALF_LIFE."""

    def __init__(self) -> None:
        self._gpus = 0.0
        self._usage = 0.0
        self._since = 0

    def change(self, now: int, gpus: float) -> None:
        self._usage, self._since = self.at(now), now
        self._gpus += gpus

    def at(self, now: int) -> float:
        left: float = 0.5 ** ((now - self._since) / HALF_LIFE)
        return self._usage * left + self._gpus * (1 - left) * HALF_LIFE / log(2)


@dataclass(slots=True)
class Association(Generic[User]):
    """Slurm's word for a place in the tree: an account with children, or a user."""

    shares: float
    usage: float
    children: Sequence["Association[User]"] = ()
    user: User | None = None


def priority_order(*families: Sequence[Association[User]]) -> list[list[User]]:
    """Users, best first. The users in one inner list are tied.

    Ties follow Slurm's documentation. The children of tied accounts are merged before they are sorted, and a user who
    is tied with an account is tied with that account's best user.
    """
    scored = [pair for siblings in families for pair in zip(level_fairshares(siblings), siblings, strict=True)]
    scored.sort(key=itemgetter(0), reverse=True)
    order: list[list[User]] = []
    for _, pairs in groupby(scored, key=itemgetter(0)):
        tied = [association for _, association in pairs]
        users = [a.user for a in tied if a.user is not None]
        accounts = [a.children for a in tied if a.children]
        below = priority_order(*accounts) if accounts else []
        if below:
            below[0] = users + below[0]
        elif users:
            below = [users]
        order += below
    return order


def level_fairshares(siblings: Sequence[Association[User]]) -> list[float]:
    """Each sibling's part of the shares over its part of the usage. Rounding keeps float error from breaking a tie."""
    shares, usage = sum(a.shares for a in siblings), sum(a.usage for a in siblings)
    return [
        0.0 if not a.shares else inf if not a.usage else round(a.shares * usage / (shares * a.usage), 12)
        for a in siblings
    ]
