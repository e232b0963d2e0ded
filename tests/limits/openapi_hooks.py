"""Schemathesis loads this."""

import gzip
import random

import schemathesis

NEEDED = {"command", "budget", "reason", "path", "share", "duration", "delay", "to", "ids", "text"}


@schemathesis.serializer("application/gzip")
def compress(_, value):
    return gzip.compress(repr(value).encode(), mtime=0)


@schemathesis.hook
def map_case(_, case):
    """Thirty random fields always hold one that is refused, so few would ever reach the database. Keep about two."""
    if isinstance(case.body, dict) and case.meta and case.meta.generation.mode.is_positive:
        dice = random.Random(ascii(case.body))
        kept = NEEDED | set(dice.sample(sorted(case.body), min(len(case.body), dice.randrange(3))))
        case.body = {key: value for key, value in case.body.items() if key in kept}
        if case.path.startswith(("/v1/budgets", "/v1/grants")):
            case.body["reason"] = case.body.get("reason") or "test"  # only a dry run may have none
    return case
