"""Works out which nodes satisfy a --constraint, such as `a100&(ib|roce)`, `[rack1|rack2]` or `[big*1&small*2]`."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_TOKEN = re.compile(r"\*[0-9]{1,9}|[][()&|,]|[^][()&|,*\s]+")


class Match(NamedTuple):
    choices: tuple[frozenset[str], ...]  # All of a job's nodes must come from one of these sets.
    counts: tuple[tuple[frozenset[str], int], ...] = ()  # At least so many must come from each of these.


def match(constraint: str, features: Mapping[str, frozenset[str]]) -> Match:
    """Slurm has already refused bad syntax. It reads from left to right, and `&` binds no tighter than `|`."""
    everywhere = Match((frozenset(features),))
    found, joint, bracketed = everywhere, "&", False
    outer: list[tuple[Match, str, bool]] = []
    tokens = _TOKEN.findall(constraint)
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        if token in ("&", ",", "|"):
            joint = token
        elif token in ("(", "["):
            outer.append((found, joint, bracketed))
            found, joint, bracketed = everywhere, "&", token == "["
        elif not token.startswith("*"):
            if token in (")", "]") and outer:
                term, (found, joint, bracketed) = found, outer.pop()
            else:
                term = Match((frozenset(node for node, has in features.items() if token in has),))
            if following.startswith("*"):
                term = everywhere._replace(counts=((_any(term), int(following[1:])),))
            found = Match(_join(found, joint, term, bracketed), found.counts + term.counts)
    return found


def _any(found: Match) -> frozenset[str]:
    return frozenset[str]().union(*found.choices)


def _join(left: Match, joint: str, right: Match, bracketed: bool) -> tuple[frozenset[str], ...]:
    if joint != "|":
        return tuple(dict.fromkeys(one & other for one in left.choices for other in right.choices))
    return left.choices + right.choices if bracketed else (_any(left) | _any(right),)
