"""Time limits and moments, as Slurm writes them."""

from __future__ import annotations

import re
import time


def seconds(text: str) -> int:
    """From M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. No limit is 0."""
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return 0
    if not (found := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", text)):
        raise ValueError(text)
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units))


def span(length: float | None, short: bool = False) -> str:
    """squeue's form is the short one."""
    if length is None:
        return "UNLIMITED"
    days, rest = divmod(max(int(length), 0), 86400)
    clock = time.strftime("%H:%M:%S", time.gmtime(rest))
    if days:
        return f"{days}-{clock}"
    return re.sub("^(00:)?0?", "", clock) if short else clock


def moment(at: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(at))
