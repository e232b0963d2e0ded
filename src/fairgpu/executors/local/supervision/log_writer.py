"""Write a bounded log, in the format that fairgpu.executors.logs reads. It keeps the first segment and the newest."""

import os
import time
from contextlib import suppress

from . import records

LIMIT = 64 << 20
SEGMENTS = 8
HEAD = LIMIT // SEGMENTS
TAIL = LIMIT - 2 * HEAD  # At least this much of the newest output is always kept.
LEAD = TAIL // 2  # A job gets this far ahead of its reader. The other half is room for what it prints during a stop.
LEASE = 30.0  # A reader that is silent for so many seconds is taken to be gone.
FIRST_LEASE = 5.0  # The reader of a new attempt has this long to appear.


def unread_from(folder: str | os.PathLike[str]) -> int | None:
    """The offset that the log's reader has reached, if it has one."""
    try:
        lease = records.read(f"{os.fspath(folder)}/{records.READER}")
        return int(lease["offset"]) if records.age(lease["at"]) < LEASE else None
    except (OSError, KeyError, ValueError):
        return None


class Log:
    def __init__(self, folder: str, limit: int = LIMIT) -> None:
        self._folder = folder
        self._limit = limit
        self._offset = 0
        self._starts: list[int] = []
        self._segment: int | None = None
        self._room = 0  # This many bytes still fit in the open segment.
        self._began = time.monotonic()
        self._free_until = LEAD  # Up to this offset there is no need to look for a reader.

    def is_ahead_of_reader(self) -> bool:
        """Whether the job is so far ahead of `fairgpu run` that it should wait, as it would for a full pipe."""
        if self._offset >= self._free_until:
            if (unread := unread_from(self._folder)) is not None:
                self._free_until = unread + LEAD
            elif time.monotonic() > self._began + FIRST_LEASE:
                self._free_until = self._offset + HEAD
        return self._offset >= self._free_until

    def write(self, data: bytes) -> None:
        """Append to the log. Output that the disk refuses is dropped, and the job goes on."""
        try:
            while data:
                if self._segment is None or not self._room:
                    self._segment = self._next_segment()
                written = os.write(self._segment, data[: self._room])
                self._offset += written
                self._room -= written
                data = data[written:]
        except OSError:
            self._offset += len(data)
            with suppress(OSError):
                self._segment = self._next_segment()  # Even an empty segment shows readers the gap.

    def start_anew(self) -> None:
        """Start a new segment, after the log's files were deleted with the attempt's folder."""
        if self._segment is not None:
            os.close(self._segment)
        self._segment, self._starts = None, []

    def _next_segment(self) -> int:
        size = self._limit // SEGMENTS
        if self._segment is not None:
            segment, self._segment = self._segment, None
            os.close(segment)
            if self._room == size:  # Nothing was written to it.
                self._delete(self._starts.pop())
        while self._starts[1:] and self._starts[1] < self._offset + 2 * size - self._limit:
            self._delete(self._starts.pop(1))
        segment = records.create(f"{self._folder}/log.{self._offset}")
        self._starts.append(self._offset)
        self._room = size
        return segment

    def _delete(self, start: int) -> None:
        os.unlink(f"{self._folder}/log.{start}")
