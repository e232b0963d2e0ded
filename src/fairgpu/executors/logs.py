"""Read a bounded log.

A log is the files `log.<offset>` in one folder, each named for the number of bytes that the job
wrote before it. The writer deletes the oldest ones and skips what a full disk refuses, so there may
be gaps, but a byte's offset never changes.
"""

from contextlib import suppress
from pathlib import Path

from fairgpu.executors.base import LogChunk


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
        return LogChunk(b"\n[fairgpu: %d bytes of output were dropped here]\n" % (later[0] - offset), later[0], end)
    return LogChunk(b"", offset, end)


def read_tail(folder: Path, offset: int, limit: int) -> tuple[int, bytes]:
    """At most `limit` bytes from the end, but none before `offset`; and where they begin."""
    end = read_log(folder, offset, 0).end
    position, data = max(offset, end - limit), b""
    while position < end and (chunk := read_log(folder, position, limit)).data:
        position, data = chunk.next_offset, data + chunk.data
    return max(position - len(data), 0), data


def _end(folder: Path, last_start: int) -> int:
    with suppress(FileNotFoundError):
        return last_start + (folder / f"log.{last_start}").stat().st_size
    return last_start
