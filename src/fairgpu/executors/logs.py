"""Read a bounded log.

A log is the files `log.<offset>` in one folder, each named for the number of bytes that the job
wrote before it. The writer deletes the oldest ones but the first, and skips what a full disk refuses,
so there may be gaps, but a byte's offset never changes.
"""

import secrets
from contextlib import suppress
from pathlib import Path

from fairgpu.executors.base import LogChunk
from fairgpu.executors.local.supervision import records

GAP = b"\n[fairgpu: output may be missing here: the node rotated its log while nobody was reading]\n"


def read_log(folder: Path, offset: int, limit: int) -> LogChunk:
    """Up to `limit` bytes from `offset` on or, if those were dropped, one line that says so."""
    starts = sorted(int(path.suffix[1:]) for path in folder.glob("log.*"))
    end = _end(folder, starts[-1]) if starts else 0
    if earlier := [start for start in starts if start <= offset]:
        with suppress(FileNotFoundError), (folder / f"log.{earlier[-1]}").open("rb") as segment:
            position = offset - earlier[-1]
            size = segment.seek(0, 2)
            if position < size:
                segment.seek(position)
                data = segment.read(min(limit, size - position))
                return LogChunk(data, offset + len(data), end)
    if later := [start for start in starts if start > offset]:
        return LogChunk(_dropped(later[0] - offset), later[0], end)
    return LogChunk(b"", offset, end)


def has_gap(chunk: LogChunk, offset: int) -> bool:
    """Whether what was read from `offset` stands for output that is lost."""
    return chunk.data == _dropped(chunk.next_offset - offset) or GAP in chunk.data


def hold_log(folder: Path, offset: int | None) -> None:
    """Renew the reader's lease, which supervision/output.py heeds, or else end it."""
    draft = folder / f"{records.READER}.{secrets.token_hex(4)}"
    with suppress(OSError):  # The reader is told of any gap that comes of this.
        try:
            draft.write_bytes(b"" if offset is None else records.encode({"offset": str(offset), "at": records.stamp()}))
            draft.replace(folder / records.READER)
        finally:
            draft.unlink(missing_ok=True)


def read_tail(folder: Path, offset: int, limit: int) -> tuple[int, bytes]:
    """At most `limit` bytes from the end, but none before `offset`; and where they begin."""
    end = read_log(folder, offset, 0).end
    position, data = max(offset, end - limit), b""
    while position < end and (chunk := read_log(folder, position, limit)).data:
        position, data = chunk.next_offset, data + chunk.data
    return max(position - len(data), 0), data


def _dropped(size: int) -> bytes:
    return b"\n[fairgpu: %d bytes of output were dropped here]\n" % size


def _end(folder: Path, last_start: int) -> int:
    with suppress(FileNotFoundError):
        return last_start + (folder / f"log.{last_start}").stat().st_size
    return last_start
