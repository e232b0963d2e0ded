"""Read an attempt's log, and what the job has said there of its saves.

A log is the files `log.<offset>` in one folder, each named for the number of bytes that the job wrote before it. To
bound its size the writer deletes the oldest files but the first, and it skips what a full disk refuses. So there may be
gaps, but a byte's offset never changes.
"""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fairgpu.executors.base import AttemptId, LogChunk, Saved, SavesAtNotice

PRUNED = "pruned"  # This file in the folder of a job's first attempt marks the job as pruned.
_PRUNED_LOG = b"[fairgpu: this log was deleted, with the job's checkpoints, under the server's `retention`]\n"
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


def replace_file(path: Path, content: bytes) -> None:
    """Replace a file atomically, even if two servers do so at once."""
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_tail(folder: Path, offset: int, limit: int) -> tuple[int, bytes]:
    """The offset and the content of the log's last `limit` bytes, leaving out any before `offset`."""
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


def save_observations(
    id: AttemptId, ranks: Sequence[Mapping[str, str]], when: Callable[[str], tuple[int, float]]
) -> Iterator[Saved | SavesAtNotice]:
    """Combine the ranks' records of saves. `when` turns a save's stamp into milliseconds and an age in seconds."""
    if words := {said["saves"] for said in ranks if "saves" in said}:
        yield SavesAtNotice(id, words == {"notice"})
    if saves := [when(said["saved"]) for said in ranks if "saved" in said]:
        yield Saved(id, *max(saves))


def prune_logs(attempts: list[Path]) -> None:
    """Delete a job's logs. Its folders stay, as proof that these attempts were made and this id was used."""
    for attempt in attempts:
        segments = list(attempt.rglob("log.*"))
        for segment in segments:
            segment.unlink(missing_ok=True)
        for folder in {segment.parent for segment in segments}:
            (folder / "log.0").write_bytes(_PRUNED_LOG)
    attempts[0].mkdir(mode=0o750, parents=True, exist_ok=True)
    (attempts[0] / PRUNED).touch()
