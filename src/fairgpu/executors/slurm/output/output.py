"""One run's part of its job's output files, which earlier runs and other jobs may have written to as well."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fairgpu.executors.base import AttemptId
from fairgpu.executors.logs import replace_file
from fairgpu.executors.slurm.output.paths import Paths
from fairgpu.executors.slurm.output.user_files import Answer


def record_path(folder: Path, attempt: AttemptId) -> Path:
    return folder / "outputs" / f"{attempt.job}.{attempt.number}"


@dataclass
class Output:
    user: str
    reference: str
    files: list[str] | None = None  # They are known once the job runs.
    starts: dict[str, int] = field(default_factory=dict)  # The run's part of a file begins here, or else at 0.
    sizes: dict[str, int] = field(default_factory=dict)
    # Each file has been searched up to an offset. A checksum of the bytes before it shows if the file was emptied.
    searched: dict[str, list[int]] = field(default_factory=dict)
    searched_at: float = field(default_factory=time.time)
    said: dict[str, str] = field(default_factory=dict)  # See supervision/saves.py. A save's stamp is Unix milliseconds.
    shared: bool = False  # Another job wrote to the same file meanwhile, so nobody knows whose a line is.
    ended: bool = False
    by_rank: bool = False
    done: dict[str, str] = field(default_factory=dict)  # A job with a log for each rank is done when each says so.

    @classmethod
    def load(cls, path: Path) -> "Output | None":
        try:
            return cls(**json.loads(path.read_bytes()))
        except (FileNotFoundError, ValueError):
            return None

    def store(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(path, json.dumps(vars(self)).encode())

    def locate(self, paths: Paths) -> None:
        self.files, self.by_rank = list(paths.files), paths.by_rank
        if paths.fresh:
            self.searched = {file: [0, 0] for file in self.files} | self.searched

    def question(self, file: str, is_over: bool = False) -> tuple[str, Mapping[str, object]]:
        """A file that was never searched may hold older output, so its search begins at its end."""
        offset, checksum = self.searched.get(file, (None, 0))
        return self.user, {"path": file, "offset": offset, "checksum": checksum, "is_over": is_over}

    def take(self, file: str, answer: Answer) -> None:
        if not answer:
            self.searched.setdefault(file, [0, 0])  # The file is yet to be made.
            return
        self.searched[file], self.sizes[file] = [answer["offset"], answer["checksum"]], answer["size"]
        if answer["emptied"]:
            self.starts.pop(file, None)
        said = {} if self.shared else dict(answer["said"])
        if "saved" in said:
            # Unless it is the last line, a save is dated to the search before, so that no later work counts as safe.
            at = min(max(answer["saved_at"], self.searched_at), time.time())
            said["saved"] = str(max(int(at * 1000), int(self.said.get("saved", 0)) + 1))
        if self.by_rank and "done" in said:
            self.done[file] = said["done"]
            said["done"] = "yes" if all(map(self.done.get, self.files or ())) else ""
        self.said = self.said | said
