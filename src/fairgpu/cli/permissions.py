"""Checks what other accounts can do to a path, going by its mode and the modes of the folders above it."""

import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

import click

import fairgpu


def program_files() -> list[Path]:
    """Where the interpreter, its library, fairgpu and its dependencies are."""
    folders = (Path(module.__file__ or "").parent for module in (os, fairgpu, click))
    return [Path(sys.executable), *folders]


def hidden_by(paths: Iterable[Path]) -> Path | None:
    """The first folder or file that keeps other accounts from reaching one of these."""
    return next((step for step in _steps(paths) if not step.stat().st_mode & stat.S_IXOTH), None)


def writable_by_others(paths: Iterable[Path]) -> Path | None:
    """The first folder or file through which someone other than root could change one of these."""
    return next(filter(is_loose, _steps(paths)), None)


def is_loose(path: Path) -> bool:
    """Whether someone other than root can change this file or folder."""
    found = path.stat()
    sticky = stat.S_ISDIR(found.st_mode) and found.st_mode & stat.S_ISVTX
    shared = found.st_mode & stat.S_IWOTH or (found.st_mode & stat.S_IWGRP and found.st_gid)
    return bool(found.st_uid or path.lstat().st_uid or (shared and not sticky))


def unreadable(files: Iterable[Path]) -> Path | None:
    return next((file for file in files if not file.stat().st_mode & stat.S_IROTH), None)


def _steps(paths: Iterable[Path]) -> list[Path]:
    """List each path's folders that we can see, from the top down, both as written and with links resolved."""
    ways = (way for path in paths for way in (path.absolute(), path.resolve()))
    steps = dict.fromkeys(step for way in ways for step in (*reversed(way.parents), way))
    return list(filter(os.path.exists, steps))
