"""Tracks which checkpoint the callbacks for Lightning and Hugging Face may resume from.

Trainers write checkpoints in place, and often as folders, so one counts as complete only once latest.json names it.
"""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from fairgpu import job
from fairgpu.errors import BadInput, FairgpuError

STOPPED = 143  # This is the status after SIGTERM. It is not 0, so that `train && publish` stops.


class Saved(NamedTuple):
    path: str
    finished: bool
    start: str  # This identifies the run of the program that last used the checkpoint.


class Training:
    """One `fit()` or `train()`, across the attempts of a job."""

    def __init__(self, name: str | None, every: float | None) -> None:
        if name is not None and not (isinstance(name, str) and re.fullmatch(r"\w[\w.=+-]{0,99}", name)):
            raise BadInput(f"name={name!r} cannot name a folder: use up to 100 letters, digits, '-', '_' and '.'")
        if every is not None and not (isinstance(every, (int, float)) and every > 0):
            raise BadInput(f"every={every!r} is not a time between saves: give seconds, such as 1800, or None")
        self._name = name
        self.every = every
        self.in_a_job = job._in_a_job()

    @property
    def folder(self) -> Path:
        return job.checkpoint_dir() / (self._name or "training")

    def saved(self) -> Saved | None:
        if not self.in_a_job:
            return None
        record = self.folder / "latest.json"
        try:
            return Saved(**json.loads(record.read_text()))
        except FileNotFoundError:
            return None
        except (TypeError, ValueError):
            raise FairgpuError(f"{record} is damaged: delete it to train from the beginning") from None

    def resumable(self) -> Saved | None:
        """Return the same as `saved`, but refuse to resume a second training in one attempt from the first's
        checkpoint.
        """
        saved = self.saved()
        if saved and saved.start == _this_start() and self._name is None:
            raise BadInput(
                "this attempt has already trained a model, and another must not resume from its checkpoint: give each "
                f"training a name, as in Preemptible(name='fold-2'), or delete {self.folder}"
            )
        return saved

    def record(self, path: Path, finished: bool) -> None:
        """Call this on one rank, once every rank has written its part."""
        for written in [path, *path.rglob("*")]:
            job._sync(written)
        self.folder.mkdir(exist_ok=True)
        draft = self.folder / ".draft-latest.json"
        draft.write_text(json.dumps(Saved(str(path.absolute()), finished, _this_start())._asdict()))
        job._put_in_place(draft, self.folder / "latest.json")


def _this_start() -> str:
    """A resubmitted job has the old one's folder, and may count its attempts from 1 again."""
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)
    return f"{os.environ.get('FAIRGPU_JOB_ID', '')}.{job.attempt()}.{restarts}"
