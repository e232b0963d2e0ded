"""Read a folder into an archive."""

# ruff: noqa: PTH110, PTH112, PTH114, PTH115, PTH117, PTH118, PTH120, PTH123

import gzip
import hashlib
import io
import os
import stat
import time
from collections.abc import Container, Sequence
from typing import NamedTuple

from fairgpu.errors import BadInput
from fairgpu.snapshots import archive
from fairgpu.snapshots.archive import FILE, FOLDER, LINK, Entry
from fairgpu.snapshots.listing import REMEDY, list_folder, quote

TRIES = 5


class Packed(NamedTuple):
    digest: str
    tar: bytes
    names: Container[bytes]

    def compressed(self) -> bytes:
        return gzip.compress(self.tar, compresslevel=1, mtime=0)


def pack(folder: str, leave_out: str | None = None) -> Packed:
    root = os.fsencode(os.path.realpath(folder)).rstrip(b"/")
    if not os.path.isdir(folder):
        raise BadInput(f"{quote(root)} is not a folder, so it has no snapshot: name the one with the job's code")
    try:
        names = list_folder(root, os.fsencode(os.path.realpath(leave_out)) if leave_out else None)
        tar = _tar(root, names)
    except OSError as error:
        raise BadInput(
            f"cannot read {quote(os.fsencode(error.filename or root))} for the snapshot ({error.strerror}): "
            "make it readable, or list it in .gitignore"
        ) from None
    return Packed(hashlib.sha256(tar).hexdigest(), tar, names)


def check_program(packed: Packed, folder: str, program: str) -> None:
    """Refuse a program that the snapshot lacks, such as `.venv/bin/python`, before the job waits for its turn."""
    if "/" not in program or os.path.isabs(program):
        return
    name = ""
    for part in os.path.normpath(program).split("/"):
        name = os.path.join(name, part)
        if os.fsencode(name) not in packed.names:
            if not os.path.exists(os.path.join(folder, program)):
                raise BadInput(f"{program[:200]!r} is not in this folder, and so not in its snapshot: check the path")
            raise BadInput(
                f"{program[:200]!r} would not be in the snapshot, since it is ignored or outside this folder: "
                "give its absolute path"
            )
        if os.path.islink(os.path.join(folder, name)):
            return


def check_frozen(packed: Packed, folder: str, words: Sequence[str]) -> None:
    """Refuse an absolute path to code in the snapshot, since the job would run the live file and not the copy."""
    for word in words:
        if os.path.isabs(word) and word.endswith((".py", ".sh")):
            name = os.path.relpath(os.path.realpath(word), os.path.realpath(folder))
            if os.fsencode(name) in packed.names:
                raise BadInput(f"{word[:200]!r} is the live file, and not the snapshot's copy: write ./{name[:200]}")


def _tar(root: bytes, names: list[bytes]) -> bytes:
    tar, folders, room, listed = io.BytesIO(), {b""}, archive.MAX_BYTES, set(names)
    for name in names:
        if name.rpartition(b"/")[0] not in folders:
            continue
        try:
            entry, data = _read(root, name, room, listed)
        except (FileNotFoundError, NotADirectoryError):  # It was deleted after it was listed.
            continue
        if max(len(name), len(entry.target)) > archive.MAX_PATH:
            raise BadInput(f"the path {quote(name)} is too long for a snapshot: list it in .gitignore")
        if entry.kind == FOLDER:
            folders.add(name)
        room -= len(data)
        tar.writelines((archive.header(entry), data, archive.padding(len(data))))
    tar.write(archive.END)
    return tar.getvalue()


def _read(root: bytes, name: bytes, room: int, listed: Container[bytes]) -> tuple[Entry, bytes]:
    path = root + b"/" + name
    for _ in range(TRIES):
        before = os.lstat(path)
        if stat.S_ISDIR(before.st_mode):
            return Entry(name, FOLDER), b""
        if stat.S_ISLNK(before.st_mode):
            return Entry(name, LINK, target=_target(root, path, listed)), b""
        if before.st_size > room:
            raise BadInput(f"the folder outgrew a snapshot's limit while it was read, at {quote(name)}. {REMEDY}")
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            data = file.read(before.st_size) or b""
            if _version(os.fstat(file.fileno())) == _version(before):
                return Entry(name, FILE, len(data), bool(before.st_mode & stat.S_IXUSR)), data
        time.sleep(0.1)
    raise BadInput(f"{quote(name)} keeps changing, so it cannot be frozen: list it in .gitignore, or try again later")


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _target(root: bytes, link: bytes, listed: Container[bytes]) -> bytes:
    """The target for a symbolic link in the copy: the file in the snapshot if it is there, or else the original."""
    written, folder = os.readlink(link), os.path.dirname(link)
    outer, name = os.path.split(os.path.join(folder, written).rstrip(b"/") or b"/")
    place = os.path.normpath(os.path.join(os.path.realpath(outer), name))
    if place == root or (place.startswith(root + b"/") and place[len(root) + 1 :] in listed):
        return os.path.relpath(place, folder)
    if os.path.isabs(written) or (place.startswith(root + b"/") and not os.path.lexists(place)):
        return written  # The job may create the target later.
    return place
