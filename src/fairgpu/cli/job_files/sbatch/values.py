"""Values as Slurm spells them."""

import re
import signal
from typing import NamedTuple

from fairgpu.errors import BadInput
from fairgpu.units import LONGEST, SECOND, format_duration, parse_size

MOST = 100_000  # of anything that is counted
_CONDITIONS = {"afterok": "", "afterany": "any:", "afternotok": "failed:", "aftercorr": "each:"}


class Gpus(NamedTuple):
    number: int
    type: str | None


def whole(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not least <= int(text) <= MOST:
        raise BadInput(f"{text[:40]!r} is not a whole number from {least} to {MOST:,}")
    return int(text)


def node_range(text: str) -> tuple[int, int]:
    least, dash, most = text.partition("-")
    if not dash:
        return whole(text), whole(text)
    if whole(least) > whole(most):
        raise BadInput(f"{text!r} runs backwards: put the smaller number first")
    return whole(least), whole(most)


def seconds(text: str) -> int | None:
    """None for no limit."""
    if text.lower() in ("unlimited", "infinite", "-1"):
        return None
    found = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)
    if not found:
        raise BadInput(f"{text[:40]!r} is not a time: write minutes, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS")
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    total = int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    if total * SECOND > LONGEST:
        raise BadInput(f"{text!r} is longer than the limit of {format_duration(LONGEST)}")
    return total or None


def memory(text: str) -> int:
    size = parse_size(f"{text}M" if re.fullmatch(r"[0-9]{1,12}", text) else text)
    if size > 2**50:
        raise BadInput(f"{text!r} is more than any machine has. A bare number is megabytes")
    return size


def gpus(text: str) -> Gpus:
    """`2` or `a100:2`."""
    if "," in text:
        raise BadInput("a job runs on one kind of GPU: name only one")
    kind, _, number = text.rpartition(":")
    return Gpus(whole(number, least=0), kind or None)


def gres(text: str) -> tuple[Gpus | None, list[str]]:
    """The GPUs in a list like `gpu:a100:2,tmp:10G`, and the other entries."""
    entries = [entry.removeprefix("gres/").removeprefix("gres:") for entry in text.split(",")]
    others = [entry for entry in entries if entry.partition(":")[0].lower() != "gpu"]
    if slip := next((entry for entry in others if re.fullmatch(r"(?i)gpus?([=0-9:].*)?|[0-9]+", entry)), None):
        raise BadInput(f"{slip[:40]!r} is not a resource: write it like gpu:2 or gpu:a100:2")
    asked = [entry[3:] for entry in entries if entry not in others]
    if not asked:
        return None, others
    only_a_type = re.fullmatch(r"(:[^:]*[A-Za-z][^:]*)?", asked[0]) and len(asked) == 1
    return gpus(f"{asked[0][1:]}:1" if only_a_type else ",".join(each[1:] for each in asked)), others


def warning(text: str) -> tuple[str, int]:
    """The signal's name in `B:USR1@120`, and the seconds that it leaves."""
    found = re.fullmatch(r"(?:[BR]{1,2}:)?(?:SIG)?([A-Z0-9]+)(?:@([0-9]{1,5}))?", text.upper())
    names = {spelling: each.name[3:] for each in signal.Signals for spelling in (each.name[3:], str(each.value))}
    if not found or found[1] not in names:
        raise BadInput(f"{text[:40]!r} is not a signal and a time: write it like USR1@120 or B:TERM@60")
    return names[found[1]], int(found[2] or 60)


def priority(nice: str) -> int:
    if not re.fullmatch(r"([+-]?[0-9]{1,10})?", nice):
        raise BadInput(f"{nice[:40]!r} is not a whole number")
    return max(-(10**9), min(-int(nice or 100), 10**9))


def dependencies(text: str) -> tuple[str, ...]:
    """As values of --after. Any that cannot be kept is refused, since the job would start too soon."""
    if "?" in text:
        raise BadInput("a job can wait for all of several jobs, but not for any one: use ',' or remove it")
    found = []
    for part in text.lower().split(","):
        kind, *ids = part.split(":") if part[:1].isalpha() else ("afterany", *part.split(":"))
        if kind not in _CONDITIONS:
            raise BadInput(f"there is no equivalent of {kind[:40]!r}: use {', '.join(_CONDITIONS)}, or remove it")
        if not ids or not all(re.fullmatch(r"[0-9]{1,18}(_[0-9]{1,9})?", id) for id in ids):
            raise BadInput(f"{part[:40]!r} needs job ids, as in afterok:12:13. For a variable, use --after instead")
        found += [_CONDITIONS[kind] + id for id in ids]
    return tuple(found)


def line_of_text(text: str, most: int) -> str:
    if len(text) > most or not text.isprintable():
        raise BadInput(f"it must be at most {most:,} characters, with no tab or control character")
    return text
