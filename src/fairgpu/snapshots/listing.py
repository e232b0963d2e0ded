"""Decide which files belong in a snapshot. No file is read here, so an oversized folder is refused quickly."""

import math
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from fairgpu.errors import BadInput
from fairgpu.snapshots import archive, ignore
from fairgpu.units import format_size

REMEDY = (
    "List what the job does not need in .gitignore, and reach data and weights by an absolute path or a symbolic link"
)


def list_folder(root: bytes, leave_out: bytes | None = None) -> list[bytes]:
    """Names relative to `root`, each folder before what it holds, in an order that depends only on the names."""
    sizes: dict[bytes, int] = {}
    for path, size in _walk(root, leave_out):
        sizes[path[len(root) + 1 :]] = size
        if len(sizes) > archive.MAX_FILES:
            raise BadInput(
                f"{quote(root)} has more than the {archive.MAX_FILES:,} files that a snapshot may hold"
                f"{_crowded(sizes)}. {REMEDY}"
            )
    if (total := sum(sizes.values())) > archive.MAX_BYTES:
        raise BadInput(
            f"{quote(root)} has {_rounded(total)}, and a snapshot may hold {format_size(archive.MAX_BYTES)}. "
            f"The largest: {_largest(sizes)}. {REMEDY}"
        )
    return sorted(sizes, key=lambda name: name.split(b"/"))


def quote(name: bytes) -> str:
    return repr(name[:300].decode(errors="replace"))


def _walk(root: bytes, leave_out: bytes | None) -> Iterator[tuple[bytes, int]]:
    folders = [(root, ignore.inherited(root), False)]
    while folders:
        folder, outer, only_tracked = folders.pop()
        rules = outer.inside(folder)
        only_tracked = only_tracked and rules.tracked is outer.tracked
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder + b"/") as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                ignored = only_tracked or rules.ignores(entry.path, is_folder)
                if entry.name == b".git" or entry.path == leave_out or (ignored and entry.path not in rules.tracked):
                    continue
                if is_folder:
                    folders.append((entry.path, rules, ignored))
                    yield entry.path, 0
                    continue
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                        yield entry.path, status.st_size


def _crowded(names: Iterable[bytes]) -> str:
    folders = Counter(name.partition(b"/")[0] + b"/" for name in names if b"/" in name)
    places = [f"{quote(name)} ({number:,} so far)" for name, number in folders.most_common(3) if number >= 100]
    return f", many in {', '.join(places)}" if places else ""


def _largest(sizes: dict[bytes, int]) -> str:
    """Name the largest files and also the largest folders, since a data set may have no large file."""
    folders: Counter[bytes] = Counter()
    for name, size in sizes.items():
        if b"/" in name:
            folders[name.partition(b"/")[0] + b"/"] += size
    found = sorted([*folders.most_common(2), *Counter(sizes).most_common(4)], key=lambda each: -each[1])
    negligible = found[0][1] / 100
    return ", ".join(f"{quote(name)} ({_rounded(size)})" for name, size in found if size > negligible)


def _rounded(size: int) -> str:
    unit = 1 << 20 if size >= 1 << 20 else 1 << 10
    return format_size(math.ceil(size / unit) * unit)
