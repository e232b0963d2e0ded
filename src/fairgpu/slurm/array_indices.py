"""An array's indices, as Slurm writes them: `0-9`, `1,3,5-7`, `0-15:4`, and `%N` for at most N at once."""

import re
from collections.abc import Iterable
from functools import lru_cache

from fairgpu.errors import BadInput

MAX_TASKS = 20_000
_PART = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?")
_FORMS = "Write it like 0-9, 1,3,5-7 or 0-15:4, and add %2 to run two at once"


def parse(text: str) -> tuple[list[int], int | None]:
    """Return the indices in rising order, without repeats, and the limit on how many may run at once."""
    parts, percent, limit = (word.strip() for word in text.partition("%"))
    if percent and not (re.fullmatch("[0-9]{1,9}", limit) and int(limit)):
        raise BadInput(f"an array's limit must be a number from 1 up, not {limit[:40]!r}. {_FORMS}")
    ranges = [_range(part.strip()) for part in parts.removeprefix("[").removesuffix("]").split(",")]
    if (size := sum(map(len, ranges))) > MAX_TASKS:
        raise BadInput(f"an array may have {MAX_TASKS:,} tasks, not {size:,}: split it, or do more in each task")
    return sorted({index for each in ranges for index in each}), int(limit) if percent else None


@lru_cache(maxsize=8)
def places(text: str) -> dict[int | None, int]:
    """For each index, how much higher its task's id is than the array's."""
    return {index: place for place, index in enumerate(parse(text)[0], 1)}


def _range(part: str) -> range:
    if not (found := _PART.fullmatch(part)):
        raise BadInput(f"{part[:40]!r} is not an array index, or a range of them, of up to 9 digits. {_FORMS}")
    first, last, step = int(found[1]), int(found[2] or found[1]), int(found[3] or 1)
    if last < first or not step:
        raise BadInput(f"the array's range {part} does not count upwards. {_FORMS}")
    return range(first, last + 1, step)


def shorten(indices: Iterable[int]) -> str:
    """The reverse of `parse`: 1, 3, 4 and 5 become `1,3-5`."""
    return extend("", indices)


def extend(shortened: str, indices: Iterable[int]) -> str:
    """Add new indices to a result of `shorten`."""
    known = [(each[0], each[-1]) for each in map(_range, filter(None, shortened.split(",")))]
    runs: list[list[int]] = []  # Each run has its first and last index.
    for first, last in sorted([*known, *((index, index) for index in indices)]):
        if runs and runs[-1][1] == first - 1:
            runs[-1][1] = last
        else:
            runs.append([first, last])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def without_limit(text: str) -> str:
    """Return the indices as they are kept and shown: `[0-9]%2` gives `0-9`."""
    return text.partition("%")[0].replace(" ", "").strip("[]")
