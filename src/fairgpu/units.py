"""Reads and writes durations, sizes and GPU counts. Inside fairgpu they are milliseconds, bytes and centigpus."""

import re
from math import isclose

from fairgpu.errors import BadInput

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
LONGEST = 3650 * DAY
MAX_SCRIPT = 512 << 10  # bytes
WHOLE = 100  # one whole GPU, in hundredths of a GPU (centigpus)
AT_NOTICE = 0  # A job's `saves` is this, or the milliseconds between its saves, or None if it never saves.

_SPELLINGS = {
    1: "ms",
    SECOND: "s sec secs second seconds",
    MINUTE: "m min mins minute minutes",
    HOUR: "h hr hrs hour hours",
    DAY: "d day days",
    7 * DAY: "w week weeks",
}
_UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in words.split()}
_NUMBER = r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_PART = _NUMBER + r"\s*([a-z]+)\s*"


def parse_duration(text: str) -> int:
    """Milliseconds in `90s`, `1h30m`, `7d`, `0`, `HH:MM:SS` or `D-HH:MM:SS`."""
    text = text.strip()
    word = text.lower()
    if len(word) > 40:
        raise BadInput(f"{text[:40]!r}... is too long to be a duration")
    if word == "0":
        return 0
    if clock := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+):([0-5]?[0-9]):([0-5]?[0-9])", word):
        total = sum(int(n or 0) * unit for n, unit in zip(clock.groups(), (DAY, HOUR, MINUTE, SECOND), strict=True))
    elif re.fullmatch(f"(?:{_PART})+", word) and all(unit in _UNITS for _, unit in re.findall(_PART, word)):
        total = round(sum(float(n) * _UNITS[unit] for n, unit in re.findall(_PART, word)))
    elif re.fullmatch(_NUMBER, word):
        raise BadInput(f"{text!r} needs a unit: write {word}s, {word}m, {word}h or {word}d")
    else:
        raise BadInput(f"{text!r} is not a duration: write it like 90s, 15m, 1h30m, 7d or HH:MM:SS")
    if total > LONGEST:
        raise BadInput(f"{text!r} is longer than the limit of {format_duration(LONGEST)}")
    return total


def format_duration(ms: float) -> str:
    """The two largest units, in a form that parse_duration reads: `1h30m`, `45s`."""
    if 0 < ms < 10 * SECOND:
        return f"{max(round(ms / SECOND, 1), 0.1):g}s"
    minutes, seconds = divmod(round(max(ms, 0) / SECOND), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours // 24, "d"), (hours % 24, "h"), (minutes, "m"), (seconds, "s")]
    while parts and not parts[0][0]:
        del parts[0]
    return "".join(f"{count}{unit}" for count, unit in parts[:2] if count) or "0s"


def exact_duration(ms: int) -> str:
    """Writes a duration for a file, in one unit and without rounding, as in `36h` or `1.5s`."""
    for name, unit in (("d", DAY), ("h", HOUR), ("m", MINUTE)):
        if ms and ms % unit == 0:
            return f"{ms // unit}{name}"
    return f"{exact_seconds(ms)}s"


def exact_seconds(ms: int) -> str:
    whole, part = divmod(ms, SECOND)
    return f"{whole}.{part:03}".rstrip("0") if part else str(whole)


def parse_saves(text: str) -> int | None:
    """When a job saves its work: `notice`, a duration such as `1h`, or `never`."""
    words = {"notice": AT_NOTICE, "never": None}
    if (word := text.strip().lower()) in words:
        return words[word]
    if not re.match(r"\.?[0-9]", word) or not (span := parse_duration(text)):
        raise BadInput(f"{text[:40]!r} does not say when a job saves: write notice, never, or a duration such as 1h")
    return span


def format_saves(saves: int | None) -> str:
    """The inverse of `parse_saves`."""
    return "never" if saves is None else "notice" if saves == AT_NOTICE else exact_duration(saves)


def describe_saves(saves: str | float) -> str:
    """The words that follow "it saves", for `notice`, `never` or a span."""
    if isinstance(saves, str):
        return "at the notice" if saves == "notice" else "never, as far as is known"
    return f"every {format_duration(saves)}"


def parse_size(text: str) -> int:
    """Bytes in `512M`, `64G`, `64GB` or `1.5TiB`. Every spelling means powers of 1024, as in Slurm."""
    text = text.strip()
    word = text.lower()
    if word == "0":
        return 0
    size = re.fullmatch(_NUMBER + r"\s*(?:([kmgt])i?b?)?", word) if len(word) <= 20 else None
    if not size:
        raise BadInput(f"{text[:40]!r} is not a size: write it like 512M or 64G")
    if not size[2]:
        raise BadInput(f"{text!r} needs a unit: write {word}M or {word}G")
    return round(float(size[1]) * (1 << 10 * ("kmgt".index(size[2]) + 1)))


def format_size(size: int) -> str:
    """Writes bytes as in `64G` or `1.5T`."""
    power = min(max((size.bit_length() - 1) // 10, 1), 4)
    return f"{round(size / (1 << 10 * power), 1):g}{'KMGT'[power - 1]}"


def to_centigpus(gpus: float, nodes: int = 1) -> int:
    """Checks and converts a job's GPUs per node, which must be a whole number or a fraction of one GPU."""
    if not 0 <= gpus < 1e9:
        raise BadInput(f"{gpus:g} is not a number of GPUs: write one like 8, or a fraction like 0.5")
    if gpus > 1 and gpus % 1:
        raise BadInput(
            f"a job cannot have {gpus} GPUs: only a single GPU can be shared. "
            f"Ask for {int(gpus)} or {int(gpus) + 1}, or for a fraction below 1"
        )
    centigpus = round(gpus * WHOLE)
    if not isclose(centigpus, gpus * WHOLE):
        nearest = from_centigpus(max(centigpus, 1))
        raise BadInput(f"a GPU is shared in steps of {1 / WHOLE}, so a job cannot have {gpus:g}. Ask for {nearest}")
    if centigpus % WHOLE and nodes > 1:
        raise BadInput(f"a job on {nodes} nodes cannot share GPUs: ask for whole ones, or for {gpus:g} on one node")
    return centigpus


def from_centigpus(centigpus: int) -> float:
    """The number of GPUs. A whole number is an int, so that it is written without a decimal point."""
    return centigpus / WHOLE if centigpus % WHOLE else centigpus // WHOLE


def count(number: float, noun: str) -> str:
    """Writes a number with its noun, as in `1 GPU` or `8 GPUs`."""
    digits = f"{number:,g}" if abs(number) < 100_000 else f"{number:,.0f}"  # `g` alone would write 1e+06
    return f"{digits} {noun}{'' if number == 1 else 's'}"


def percentage(fraction: float) -> str:
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


def amount(number: float) -> str:
    """Writes enough digits to tell apart two amounts that differ by a few percent."""
    if 0 < number < 0.0001:
        return "<0.0001"
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
