"""Small helpers for the names, URLs and lists that users give and that messages show."""

import re
from collections.abc import Sequence

OWN_JOBS = "users"  # the budget that pays for the jobs of a Slurm account that also has sub-accounts


def one_line(text: str) -> str:
    """Replaces each line break or control character with a space."""
    return "".join(character if character.isprintable() else " " for character in text)


def caseless(text: str) -> str:
    """The form in which searches compare text, so that neither letter case nor how an accent is encoded matters."""
    if text.isascii():
        return text.lower()
    from unicodedata import normalize

    return normalize("NFC", normalize("NFD", text).casefold().replace("i\u0307", "i"))  # An İ folds to i and a dot.


def some(names: Sequence[str]) -> str:
    """Lists the first few names, as in `a, b, c, d, e and 12 more`."""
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
    from urllib.parse import urlsplit  # Every command imports this module, and few need URLs.

    try:
        url = urlsplit(text)
        sound = url.scheme in ("http", "https") and url.hostname and url.port != 0 and url.username is None
    except ValueError:
        return False
    return bool(sound and re.fullmatch(r"[!-~]+", text))


def valid_name(text: str) -> str:
    """Turns another scheduler's name into the nearest one that a budget or a pool may have."""
    name = re.sub(r"[^\w.-]+", "_", text)
    return (name if re.match(r"\w", name) else f"_{name}")[:63]
