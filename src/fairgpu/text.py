"""Other people's text, made fit for one line of ours."""

import re
from collections.abc import Sequence


def one_line(text: str) -> str:
    """With a space for each line break or control character."""
    return "".join(character if character.isprintable() else " " for character in text)


def some(names: Sequence[str]) -> str:
    """`a, b, c, d, e and 12 more`."""
    shown = ", ".join(name[:140] for name in names[:5])
    return f"{shown} and {len(names) - 5:,} more" if len(names) > 5 else shown


def name_gpus(indices: Sequence[int]) -> str:
    return ("GPU " if len(indices) == 1 else "GPUs ") + ",".join(map(str, indices))


def used_outside(gpu: int, users: Sequence[str]) -> str:
    return f"GPU {gpu} is set aside: in use outside fairgpu" + (f" by {some(users)}" if users else "")


def printable(text: str) -> str:
    return one_line(text).strip()


def is_plain_url(text: str) -> bool:
    """Whether the text is an HTTP or HTTPS URL in ASCII, with a host and no user name."""
    from urllib.parse import urlsplit  # Every command imports this module, and urllib is slow to import.

    try:
        url = urlsplit(text)
        sound = url.scheme in ("http", "https") and url.hostname and url.port != 0 and url.username is None
    except ValueError:
        return False
    return bool(sound and re.fullmatch(r"[!-~]+", text))
