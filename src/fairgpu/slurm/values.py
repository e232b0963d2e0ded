"""Parse the values of sbatch's options. Each parser raises BadInput with a remedy."""

import re
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from fairgpu.errors import BadInput
from fairgpu.slurm import notation
from fairgpu.units import LONGEST, SECOND, format_duration, parse_size

MOST = 100_000  # No count of nodes, tasks, CPUs or GPUs may be higher.
_CONDITIONS = {"afterok": "", "afterany": "any:", "afternotok": "failed:", "aftercorr": "each:"}


class Gpus(NamedTuple):
    number: int
    type: str | None

    def __str__(self) -> str:
        return f"{self.type}:{self.number}" if self.type else str(self.number)


def whole(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not least <= int(text) <= MOST:
        raise BadInput(f"{text[:40]!r} is not a whole number from {least} to {MOST:,}")
    return int(text)


def node_range(text: str) -> tuple[int, int]:
    least, dash, most = text.partition("-")
    most = most if dash else least
    if whole(least) > whole(most):
        raise BadInput(f"{text!r} runs backwards: put the smaller number first")
    return whole(least), whole(most)


def seconds(text: str) -> int | None:
    """Parse a time limit. None means that there is no limit."""
    try:
        total = notation.parse_time(text)
    except ValueError:
        raise BadInput(
            f"{text[:40]!r} is not a time: write minutes, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS"
        ) from None
    if total * SECOND > LONGEST:
        raise BadInput(f"{text[:40]!r} is longer than the limit of {format_duration(LONGEST)}")
    return total or None


def memory(text: str) -> int:
    size = parse_size(f"{text}M" if re.fullmatch(r"[0-9]{1,12}", text) else text)
    if size > 2**50:
        raise BadInput(f"{text!r} is more than any machine has. A bare number is megabytes")
    return size


def gpus(text: str) -> Gpus:
    """Parse `2` or `a100:2`."""
    if "," in text:
        raise BadInput("a job runs on one kind of GPU: name only one")
    kind, _, number = text.rpartition(":")
    return Gpus(whole(number, least=0), kind or None)


def gres(text: str, has_flag: bool = False) -> Gpus:
    """Find the GPUs in a list like `gpu:a100:2`. Shards are refused unless fairgpu's --gpus gives their size."""
    asked = []
    for entry in text.split(","):
        name, _, rest = entry.removeprefix("gres/").removeprefix("gres:").partition(":")
        if name.lower() == "gpu":
            asked.append(rest if re.fullmatch(r".*:.*|[^A-Za-z]+", rest) else f"{rest}:1")
        elif name.lower() in ("shard", "mps"):
            if not has_flag:
                raise BadInput(
                    f"only your old site knows what part of a GPU {entry[:40]!r} is: put that part before the script, "
                    "as in --gpus 0.25"
                )
        elif name.lower() != "none":
            raise BadInput(f"{entry[:40]!r} is not a resource here: ask only for GPUs, like gpu:2 or gpu:a100:2")
    return gpus(",".join(asked) or "0")


def warning(text: str) -> tuple[str, int, bool]:
    """Parse `B:USR1@120` into the signal's name, its lead in seconds, and whether only the script gets it."""
    found = re.fullmatch(r"([BR]{1,2}:)?(?:SIG)?([A-Z0-9]+)(?:@([0-9]{1,5}))?", text.upper())
    names = {spelling: each.name[3:] for each in signal.Signals for spelling in (each.name[3:], str(each.value))}
    if not found or found[2] not in names:
        raise BadInput(f"{text[:40]!r} is not a signal and a time: write it like USR1@120 or B:TERM@60")
    return names[found[2]], int(found[3] or 60), "B" in (found[1] or "")


def hosts(text: str) -> list[str]:
    with suppress(ValueError):
        if "/" not in text:
            return notation.expand_hosts(text)
    raise BadInput(f"{text[:40]!r} is not a list of nodes: write it like gpu[01-04],gpu07")


def open_mode(text: str) -> str:
    for mode in "append", "truncate":
        if mode.startswith(text.lower()):
            return mode
    raise BadInput(f"{text[:40]!r} is not a mode: write append or truncate")


def priority(nice: str) -> int:
    if not re.fullmatch(r"([+-]?[0-9]{1,10})?", nice):
        raise BadInput(f"{nice[:40]!r} is not a whole number")
    return max(-(10**9), min(-int(nice or 100), 10**9))


def dependencies(text: str, has_started: Callable[[str], bool], namesakes: Callable[[], list[int]]) -> tuple[str, ...]:
    """Translate --dependency into values of --after. Any without an equivalent is refused, never dropped."""
    if "?" in text:
        raise BadInput("a job can wait for all of several jobs, but not for any one: use ',' or remove it")
    found: list[str] = []
    for part in text.lower().split(","):
        kind, *ids = part.split(":") if part[:1].isalpha() else ("afterany", *part.split(":"))
        if part == "singleton":
            found += [f"any:{id}" for id in namesakes()]
            continue
        if kind not in (*_CONDITIONS, "after"):
            raise BadInput(f"there is no equivalent of {kind[:40]!r}: use {', '.join(_CONDITIONS)}, or remove it")
        if not ids or not all(re.fullmatch(r"[0-9]{1,18}(_[0-9]{1,9})?", id) for id in ids):
            raise BadInput(f"{part[:40]!r} needs job ids, as in afterok:12:13. For a variable, use --after instead")
        if kind != "after":
            found += [_CONDITIONS[kind] + id for id in ids]
        elif waiting := next((id for id in ids if not has_started(id)), None):
            raise BadInput(f"job {waiting} has not started, and a job can wait only for another's end: use afterany")
    return tuple(found)


def line_of_text(text: str, most: int) -> str:
    if len(text) > most or not text.isprintable():
        raise BadInput(f"it must be at most {most:,} characters, with no tab or control character")
    return text
