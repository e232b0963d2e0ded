"""A snapshot is a gzipped tar in GNU's format, with only files, folders and symbolic links.

Its digest is the SHA-256 of the tar. Each entry follows the folder that holds it, and no name comes twice, so
any tar can unpack it without writing through a link. tarfile's own reader is not used: it takes sparse files, and
holds headers of any size in memory.
"""

import gzip
import hashlib
import tarfile
import zlib
from typing import IO, NamedTuple

from fairgpu.errors import BadInput
from fairgpu.units import format_size

MAX_BYTES = 256 << 20
MAX_FILES = 50_000
MAX_PATH = 3000  # This leaves room, within the kernel's 4096 bytes, for the folder that it is unpacked in.
MAX_TAR = MAX_BYTES + MAX_FILES * 2048  # This allows for headers and padding.

FILE, FOLDER, LINK = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE
_BLOCK, _CHUNK = tarfile.BLOCKSIZE, 1 << 20
_TIME = 946_684_800  # Every entry has this time, so that equal files give equal digests.


class Entry(NamedTuple):
    name: bytes
    kind: bytes
    size: int = 0
    executable: bool = False
    target: bytes = b""


def header(entry: Entry) -> bytes:
    info = tarfile.TarInfo(entry.name.decode("latin-1"))
    info.type, info.size, info.linkname, info.mtime = entry.kind, entry.size, entry.target.decode("latin-1"), _TIME
    info.mode = 0o755 if entry.executable or entry.kind != FILE else 0o644
    return info.tobuf(tarfile.GNU_FORMAT, "latin-1")


def padding(size: int) -> bytes:
    return bytes(-size % _BLOCK)


END = bytes(2 * _BLOCK)


def check(file: IO[bytes]) -> str:
    """Return the digest of an archive that is safe to unpack, and raise BadInput for any other."""
    reader = _Reader(file)
    reader.check()
    return reader.hash.hexdigest()


def _bad(why: str) -> BadInput:
    return BadInput(f"the snapshot is not one that fairgpu can unpack: {why}. Make it with `fairgpu submit --snapshot`")


class _Reader:
    def __init__(self, file: IO[bytes]) -> None:
        self.hash = hashlib.sha256()
        self._tar = gzip.GzipFile(fileobj=file, mode="rb")
        self._left = MAX_TAR

    def check(self) -> None:
        kinds, total = {b"": FOLDER}, 0
        while entry := self._entry():
            parent, _, name = entry.name.rpartition(b"/")
            shown = repr(entry.name[:100].decode(errors="replace"))
            if entry.name.startswith(b"/") or name in (b"", b".", b"..") or kinds.get(parent) != FOLDER:
                raise _bad(f"{shown} is not inside a folder of the snapshot")
            if entry.name in kinds:
                raise _bad(f"{shown} is there twice")
            if entry.kind not in (FILE, FOLDER, LINK) or entry.size < 0 or (entry.size and entry.kind != FILE):
                raise _bad(f"{shown} is not a plain file, a folder or a symbolic link")
            kinds[entry.name], total = entry.kind, total + entry.size
            if total > MAX_BYTES or len(kinds) > MAX_FILES + 1:
                raise _bad(f"it has more than {format_size(MAX_BYTES)} or {MAX_FILES:,} files")
            self._skip(entry.size + len(padding(entry.size)))
        while rest := self._read(_CHUNK, whole=False):
            if rest.strip(b"\0"):
                raise _bad("something follows its end")

    def _skip(self, size: int) -> None:
        for start in range(0, size, _CHUNK):
            self._read(min(_CHUNK, size - start))

    def _entry(self) -> Entry | None:
        long: dict[bytes, bytes] = {}
        while any(block := self._read(_BLOCK)):
            try:
                info = tarfile.TarInfo.frombuf(block, "latin-1", "strict")
            except (tarfile.HeaderError, ValueError):
                raise _bad("it is not a tar") from None
            if block[257:265] != tarfile.GNU_MAGIC or any(block[345:]):  # Versions of tar disagree on the others.
                raise _bad("it is not in GNU's plain format")
            if info.mode & ~0o777:
                raise _bad("it has a setuid, setgid or sticky bit")
            if info.type not in (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK):
                name = long.get(tarfile.GNUTYPE_LONGNAME, info.name.encode("latin-1"))
                target = long.get(tarfile.GNUTYPE_LONGLINK, info.linkname.encode("latin-1"))
                name = name.removesuffix(b"/") if info.type == FOLDER else name
                return Entry(name, info.type, info.size, bool(info.mode & 0o100), target)
            if info.type in long or not 0 < info.size <= MAX_PATH + 2:
                raise _bad("a name is too long")
            long[info.type] = self._read(info.size + len(padding(info.size))).partition(b"\0")[0]
            if len(long[info.type]) != info.size - 1:
                raise _bad("a name does not end where it should")
        return None

    def _read(self, size: int, *, whole: bool = True) -> bytes:
        try:
            data = self._tar.read(size)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise _bad("it is damaged, or not compressed with gzip") from None
        self._left -= len(data)
        if self._left < 0:
            raise _bad(f"it unpacks to more than {format_size(MAX_BYTES)}")
        if whole and len(data) < size:
            raise _bad("it is cut short")
        self.hash.update(data)
        return data
