"""Errors whose message is meant for the user: each names the cause and the remedy."""

# The server puts this in an Unavailable error when it is sure that nothing was written.
NOTHING_CHANGED = "Nothing changed"


class FairgpuError(Exception):
    """Something could not be done. The command line exits with status 1."""


class BadInput(FairgpuError):
    """The request was refused and nothing changed. The command line exits with status 2."""


class NotFound(BadInput):
    """No job, node, budget or token has that name."""


class Forbidden(FairgpuError):
    """The caller is not signed in, or lacks the role."""


class Conflict(FairgpuError):
    """Someone else's change came first, and nothing was overwritten."""


class Unavailable(FairgpuError):
    """The server cannot be reached, or cannot write at the moment."""


def did_you_mean(word: str, known: list[str]) -> str:
    """A sentence that points from a mistyped name to the right one."""
    from difflib import get_close_matches

    tails = [name for name in known if name.lower().rsplit("/", 1)[-1] == word.lower()]
    close = tails or get_close_matches(word[:200].lower(), known, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(known[:12])}{', ...' if len(known) > 12 else ''}." if known else "There are none."
