"""Reads all of a job's output, although the server keeps only a bounded log."""

import threading
from collections.abc import Generator, Iterator
from contextlib import suppress

from fairgpu.client.transport import Transport
from fairgpu.client.watch import Step
from fairgpu.errors import FairgpuError

RENEW_EVERY = 1.0  # seconds
RENEW_AFTER = 4 << 20  # bytes
MOST_AHEAD = 1 << 30


def with_backpressure(transport: Transport, id: int, steps: Iterator[Step]) -> Generator[Step, None, None]:
    """Yield the same steps. Until they end or are closed, a slow consumer blocks the job, as a full pipe would."""
    reached = renewed_at = (1, 0)
    over, path = threading.Event(), f"/jobs/{id:d}/logs/reader"

    def renew(method: str = "PUT") -> None:
        with suppress(FairgpuError):  # If this causes a gap in the output, the reader reports it.
            transport.request(method, path, {"attempt": reached[0], "offset": reached[1]}, b"", {})

    def keep_renewing() -> None:  # The consumer may be blocked for hours.
        while not over.wait(RENEW_EVERY):
            renew()

    threading.Thread(target=keep_renewing, daemon=True).start()
    try:
        for step in steps:
            reached = step.attempt, step.offset
            if step.attempt != renewed_at[0] or step.offset >= renewed_at[1] + RENEW_AFTER:
                renewed_at = reached
                renew()
            yield step
    except GeneratorExit:
        over.set()
        renew("DELETE")
    finally:
        over.set()


class ReadAhead:
    """Buffers an array task's output in a temporary file, so that the task need not wait for the tasks before it."""

    def __init__(self, steps: Iterator[Step]) -> None:
        import tempfile

        self._steps, self._file = steps, tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        self._kept: list[tuple[int, Step]] = []  # Each step is kept with the size of its data, which is in the file.
        self._error: Exception | None = None
        self._wanted = False
        self._thread = threading.Thread(target=self._fill, daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[Step]:
        self._wanted = True
        self._thread.join()
        with self._file as file:
            file.seek(0)
            for size, step in self._kept:
                yield step._replace(data=file.read(size))
        if self._error:
            raise self._error
        yield from self._steps

    def _fill(self) -> None:
        try:
            for step in self._steps:
                size = self._file.write(step.data)
                if self._kept and _can_extend(*self._kept[-1]):
                    size += self._kept.pop()[0]
                self._kept.append((size, step._replace(data=b"")))
                if self._wanted or self._file.tell() > MOST_AHEAD:
                    return
        except (FairgpuError, OSError) as error:
            self._error = error


def _can_extend(size: int, step: Step) -> bool:
    """Whether the next step may be merged into this one, which keeps the list short."""
    return size < 1 << 20 and not step.last and not step.gap
