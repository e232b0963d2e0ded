"""Copy a rank's output from the kubelet to a log in the format of fairgpu.executors.logs.

The kubelet starts each line with its time. An *anchor* is such a time and the offset of the first line that has
it. From any anchor, however old, every later byte has one place, and is written to that place. So reading again
after a broken connection or a restart doubles nothing, and two servers may even write at once.

The kubelet's times also date the job's saves, so one that is read late does not pass for new.
"""

import asyncio
import logging
import os
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from pathlib import Path

from fairgpu.executors.kubernetes.api import Api, ApiError
from fairgpu.executors.kubernetes.manifest import CONTAINER
from fairgpu.executors.local.supervision import log_writer, records
from fairgpu.executors.local.supervision.saves import Scanner
from fairgpu.executors.logs import GAP, read_log, replace_file

log = logging.getLogger(__name__)

MOST_UNREAD = 1 << 30  # A pod cannot be held back, so up to this much is kept for a slow reader.
LAST_READ = 10.0  # The end of an attempt waits this many seconds for a kubelet that does not answer.
STALE = 600.0  # A connection that is silent for this long may be dead, and is opened again.

_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}(Z|[+-]\d\d:\d\d) ")
_LONGEST_STAMP = 36


class LogWriter:
    """Turns the kubelet's stream into files. It blocks, so it is called in a thread."""

    def __init__(self, folder: Path, segment: int = log_writer.HEAD) -> None:
        self._folder = folder
        self._segment = segment
        self._anchor: tuple[bytes, int] | None = None
        self._saved_at = 0.0
        self.scanner = Scanner()
        with suppress(OSError):
            self.scanner.record = records.read(folder / records.SAVES)
        self._scanned = int(self.scanner.record.pop("offset", 0))  # Output before this offset is never scanned again.
        self._stamp = ""  # This is the current line's time.

    def rewind(self) -> str | None:
        """Get ready for a new stream, and say from which time to ask for it."""
        if not self._anchor:
            self._folder.mkdir(mode=0o750, parents=True, exist_ok=True)
            with suppress(FileNotFoundError, ValueError):
                stamp, offset = (self._folder / "anchor").read_bytes().split()
                self._anchor = (stamp, int(offset)) if _STAMP.match(stamp + b" ") else None
        self._position = None if self._anchor else 0  # It is None until the anchor's line arrives.
        self._head = b""  # This is the start of a line that is still too short to hold its time.
        self._keeping: bool | None = None  # This says whether the current line is new, and is None between lines.
        return self._anchor[0].decode() if self._anchor else None

    def write(self, chunk: bytes) -> None:
        chunk, self._head = self._head + chunk, b""
        anchor, kept, at = self._anchor, bytearray(), 0
        while at < len(chunk):
            end = chunk.find(b"\n", at) + 1
            if self._keeping is None:
                match = _STAMP.match(chunk, at)
                if not match and not end and len(chunk) - at < _LONGEST_STAMP:
                    self._head = chunk[at:]
                    break
                # Without a time it is the kubelet's own complaint, or the tail of a line that we have.
                self._keeping = False
                if match:
                    stamp, at = match[0][:-1], match.end()
                    if self._position is None and anchor and stamp >= anchor[0]:
                        self._position = anchor[1] if stamp == anchor[0] else read_log(self._folder, 0, 0).end
                        kept += b"" if stamp == anchor[0] else GAP
                    if self._position is not None:
                        self._keeping, self._stamp = True, stamp.decode()
                        if not anchor or stamp > anchor[0]:
                            anchor = stamp, self._position + len(kept)
            if self._keeping and self._position is not None:
                self._scan(piece := chunk[at : end or None], self._position + len(kept))
                kept += piece
            at = end or len(chunk)
            self._keeping = None if end else self._keeping
        if self._position is not None:
            self._put(self._position, bytes(kept))
            self._position += len(kept)
            self._anchor = anchor
            if time.monotonic() > self._saved_at + 1:
                self.save()

    def end_line(self) -> None:
        """A job's last line counts even if it is not finished."""
        self.scanner.feed(b"\n", self._stamp)

    def save(self) -> None:
        if saves := self.scanner.record:  # This goes first, since no line before the anchor is read again.
            replace_file(self._folder / records.SAVES, records.encode(saves | {"offset": str(self._scanned)}))
        if self._anchor:
            replace_file(self._folder / "anchor", b"%s %d" % self._anchor)
        self._saved_at = time.monotonic()

    def _scan(self, piece: bytes, position: int) -> None:
        if new := piece[max(self._scanned - position, 0) :]:
            self.scanner.feed(new, self._stamp)
            self._scanned = position + len(piece)

    def _trim(self, newest: int) -> None:
        kept_from = newest - (log_writer.SEGMENTS - 2) * self._segment
        if (unread := log_writer.unread_from(self._folder)) is not None:
            kept_from = min(kept_from, max(unread - unread % self._segment, newest - MOST_UNREAD))
        for path in self._folder.glob("log.*"):
            if 0 < int(path.suffix[1:]) < kept_from:
                path.unlink(missing_ok=True)

    def _put(self, position: int, data: bytes) -> None:
        while data:
            start = position - position % self._segment
            if start == position:
                self._trim(start)
            segment = os.open(self._folder / f"log.{start}", os.O_WRONLY | os.O_CREAT, 0o640)
            try:
                written = os.pwrite(segment, data[: start + self._segment - position], position - start)
            finally:
                os.close(segment)
            position, data = position + written, data[written:]


class LogCollector:
    """Follows one container from when it has started."""

    def __init__(self, api: Api, pod: str, folder: Path, on_saves: Callable[[], None]) -> None:
        self._api = api
        self.has_output = False
        self._on_saves = on_saves
        self._pod = pod
        self._writer = LogWriter(folder)
        self._ended = asyncio.Event()
        self._limit: asyncio.Timeout | None = None  # This is the timeout of the stream that is being followed.
        self._task = asyncio.create_task(self._run())

    @property
    def saves(self) -> records.Record:
        """What the rank has said of its saves."""
        return self._writer.scanner.record

    async def finish(self) -> None:
        """The container has ended: read what is left."""
        self._ended.set()
        if self._limit:
            self._extend(self._limit)
        await asyncio.wait([self._task])
        self._writer.end_line()

    def cancel(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        pause = 1.0
        while not self._ended.is_set():
            try:
                await self._copy(follow=True)
                pause = 1.0
            except (ApiError, OSError):
                pause = min(pause * 2, 10)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), pause)
        deadline = time.monotonic() + LAST_READ
        while True:
            try:
                return await self._copy(follow=False)
            except (ApiError, OSError) as error:
                if time.monotonic() > deadline or (isinstance(error, ApiError) and error.code in (400, 404)):
                    return log.warning("The log of pod %s may lack its last lines: %s", self._pod, error)
            await asyncio.sleep(1)

    async def _copy(self, follow: bool) -> None:
        since = await asyncio.to_thread(self._writer.rewind)
        async with aclosing(self._api.log(self._pod, CONTAINER, since, follow)) as chunks:
            while chunk := await (self._next_or_nothing(anext(chunks, b"")) if follow else anext(chunks, b"")):
                before, self.has_output = self.saves, True
                try:
                    await asyncio.to_thread(self._writer.write, chunk)
                finally:  # The disk may refuse output that has been scanned.
                    if self.saves != before:
                        self._on_saves()
        await asyncio.to_thread(self._writer.save)

    async def _next_or_nothing(self, chunk: Awaitable[bytes]) -> bytes:
        try:
            async with asyncio.timeout(None) as self._limit:
                self._extend(self._limit)
                return await chunk
        except TimeoutError:
            return b""
        finally:
            self._limit = None

    def _extend(self, limit: asyncio.Timeout) -> None:
        # After the end the stream gets a moment to drain: if the pod was deleted, it is the only copy.
        if not limit.expired():
            limit.reschedule(asyncio.get_running_loop().time() + (1 if self._ended.is_set() else STALE))
