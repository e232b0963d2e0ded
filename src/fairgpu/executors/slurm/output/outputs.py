"""Follows the output of running attempts. All their files are searched together, in one short-lived process."""

import logging
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from fairgpu.errors import FairgpuError
from fairgpu.executors.base import AttemptId, Launch, LogChunk, Observation
from fairgpu.executors.logs import save_observations
from fairgpu.executors.slurm.output import user_files
from fairgpu.executors.slurm.output.output import Output, record_path
from fairgpu.executors.slurm.output.paths import read_paths

log = logging.getLogger(__name__)

PAUSE = 1, 10  # The pause between searches, in seconds, grows with the time that they take.
REST = 60  # A file that did not answer is left alone for so many seconds.
STORE_EVERY = 60  # A record is also stored whenever the job says something.


class Outputs:
    """Any thread may call these methods. A job whose files cannot be read shows no saves and no log."""

    def __init__(self, folder: Path, report: Callable[[Observation], None]) -> None:
        self._folder, self._report = folder, report
        self._live: dict[AttemptId, Output] = {}
        self._resting: dict[tuple[str, str], float] = {}
        self._lock, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._run, name="slurm-outputs", daemon=True).start()

    def mark(self, launches: Sequence[Launch]) -> None:
        """Note where older output ends, just before these attempts start. It blocks for a moment."""
        with _tolerating():
            outputs = {each.id: _new(each) for each in launches if each.id not in self._live}
            found = read_paths([output.reference for output in outputs.values()], user_files.PATIENCE)
            pairs = zip(outputs.values(), found, strict=True)
            files = [(output, file) for output, paths in pairs if not paths.fresh for file in paths.files]
            for (output, file), answer in zip(*self._ask(files), strict=True):
                if answer is not None:
                    output.take(file, answer)
                    output.starts[file] = answer.get("size", 0)
            for (attempt, output), paths in zip(outputs.items(), found, strict=True):
                if paths.by_rank:  # These do not depend on where the job runs.
                    output.locate(paths)
                output.store(record_path(self._folder, attempt))

    def follow(self, launch: Launch) -> None:
        """Report what a running attempt has said so far, and from now on whatever more it says. Never blocks."""
        with _tolerating(), self._lock:
            if launch.id not in self._live:
                self._live[launch.id] = Output.load(record_path(self._folder, launch.id)) or _new(launch)
            self._tell(launch.id, self._live[launch.id])

    def finish(self, *attempts: AttemptId) -> None:
        """Report the attempts' last saves, and note where their output ends. It blocks for a moment."""
        with self._lock:
            live = {attempt: self._live.pop(attempt, None) for attempt in attempts}
        with _tolerating():
            found = {id: output or Output.load(record_path(self._folder, id)) for id, output in live.items()}
            outputs = {attempt: output for attempt, output in found.items() if output and not output.ended}
            self._search(outputs, user_files.PATIENCE, last=True)
            for attempt, output in outputs.items():
                self._tell(attempt, output)

    def read_log(self, attempt: AttemptId, offset: int, limit: int, rank: int = 0) -> LogChunk:
        output = self._live.get(attempt) or Output.load(record_path(self._folder, attempt))
        if not output or not output.files or rank >= (len(output.files) if output.by_rank else 1):
            return LogChunk(b"", offset)
        file = output.files[rank]
        start = output.starts.get(file, 0)
        data, size = user_files.read(output.user, file, start + offset, limit)
        end = max((min(size, output.sizes.get(file, size)) if output.ended else size) - start, 0)
        data = data[: max(end - offset, 0)]
        return LogChunk(data, offset + len(data), end)

    def last_remark(self, attempt: AttemptId) -> str | None:
        """Return the sentence with which our wrapper ended the attempt's log, if it did."""
        tail = self.read_log(attempt, max(self.read_log(attempt, 0, 0).end - 2000, 0), 2000).data
        found = re.search(rb"(?m)^fairgpu: ([A-Z].*)\n(srun: .*\n)*\Z", tail)
        return found[1].decode(errors="replace") if found else None

    def prune(self, attempts: Iterable[AttemptId]) -> None:
        """Delete our records. The files themselves are the user's."""
        for attempt in attempts:
            record_path(self._folder, attempt).unlink(missing_ok=True)

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        pause: float = PAUSE[0]
        while not self._closed.wait(pause):
            began = time.monotonic()
            with _tolerating():
                self._search(self._live.copy(), user_files.PATIENCE * 5)
            pause = min(max(120 * (time.monotonic() - began), PAUSE[0]), PAUSE[1])

    def _search(self, outputs: Mapping[AttemptId, Output], patience: float, last: bool = False) -> None:
        new = {attempt: output for attempt, output in outputs.items() if output.files is None}
        found = read_paths([output.reference for output in new.values()], patience)
        for output, paths in zip(new.values(), found, strict=True):
            output.locate(paths)
        writers = Counter(file for output in {**self._live, **outputs}.values() for file in output.files or ())
        del writers["/dev/null"]
        before = {attempt: (output.said, output.shared) for attempt, output in outputs.items()}
        now = time.time()
        files, answers = self._ask([(output, file) for output in outputs.values() for file in output.files or ()], last)
        with self._lock:
            live = {attempt: output for attempt, output in outputs.items() if last or attempt in self._live}
            taken, unanswered = {id(output) for output in live.values()}, set()
            for (output, file), answer in zip(files, answers, strict=True):
                if answer is None:
                    unanswered.add(id(output))
                elif id(output) in taken:
                    output.shared |= writers[file] > 1
                    output.take(file, answer)
            for attempt, output in live.items():
                due = now // STORE_EVERY != output.searched_at // STORE_EVERY
                changed = (output.said, output.shared) != before[attempt]
                output.ended = last
                if id(output) not in unanswered:
                    output.searched_at = now
                if changed or due or last or attempt in new:
                    output.store(record_path(self._folder, attempt))  # So a stamp outlasts a restart of the server.
                if changed and not last:
                    self._tell(attempt, output)

    def _ask(
        self, files: list[tuple[Output, str]], is_over: bool = False
    ) -> tuple[list[tuple[Output, str]], list[user_files.Answer | None]]:
        """Return the files with their answers. A user's are read in order, so the first with none has hung."""
        now = time.monotonic()
        resting = {key: until for key, until in self._resting.copy().items() if until > now}
        asleep = [(output, file) for output, file in files if (output.user, file) in resting]
        awake = [(output, file) for output, file in files if (output.user, file) not in resting]
        answers = user_files.ask([output.question(file, is_over) for output, file in awake])
        hung: dict[str, str] = {}
        for (output, file), answer in zip(awake, answers, strict=True):
            if answer is None:
                hung.setdefault(output.user, file)
        self._resting = resting | dict.fromkeys(hung.items(), now + REST)
        return awake + asleep, answers + [None] * len(asleep)

    def _tell(self, attempt: AttemptId, output: Output) -> None:
        def when(stamp: str) -> tuple[int, float]:
            return int(stamp), max(time.time() - int(stamp) / 1000, 0)

        for observation in save_observations(attempt, [output.said], when):
            self._report(observation)


def _new(launch: Launch) -> Output:
    return Output(launch.user, launch.payload.reference or "")


@contextmanager
def _tolerating() -> Iterator[None]:
    """Trouble with output must never keep a job from starting or ending."""
    try:
        yield
    except (FairgpuError, OSError) as error:
        log.debug("Cannot follow the output of Slurm's jobs: %s", error)
