"""Which files of a folder belong in its snapshot. None is opened here, so an oversized folder is refused quickly."""

# ruff: noqa: PTH

import os
import stat
from collections import Counter
from collections.abc import Iterator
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
            crowded = Counter(name.partition(b"/")[0] for name in sizes if b"/" in name).most_common(3)
            places = ", ".join(f"{quote(name + b'/')} ({number:,} so far)" for name, number in crowded if number > 99)
            raise BadInput(
                f"{quote(root)} has more than the {archive.MAX_FILES:,} files that a snapshot may hold"
                f"{places and f', many in {places}'}. {REMEDY}"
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


def _largest(sizes: dict[bytes, int]) -> str:
    """Folders too, since a data set may have no large file."""
    folders: Counter[bytes] = Counter()
    for name, size in sizes.items():
        if b"/" in name:
            folders[name.partition(b"/")[0] + b"/"] += size
    found = Counter(dict([*folders.most_common(2), *Counter(sizes).most_common(4)])).most_common()
    return ", ".join(f"{quote(name)} ({_rounded(size)})" for name, size in found if size * 100 > found[0][1])


def _rounded(size: int) -> str:
    unit = 1 << 20 if size >= 1 << 20 else 1 << 10
    return format_size(-(-size // unit) * unit)
