"""A callback for Hugging Face's `Trainer`."""

from __future__ import annotations

import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

from fairgpu import job
from fairgpu.errors import BadInput, FairgpuError
from fairgpu.resuming import STOPPED, Training

__all__ = ["Preemptible"]

_TrainerCallback: Any = import_module("transformers").TrainerCallback


class Preemptible(_TrainerCallback):  # type: ignore[misc]
    """Saves and exits on the notice. Also saves before protection ends, after `every` seconds, and at the end.

        preemptible = Preemptible()
        Trainer(..., callbacks=[preemptible]).train(resume_from_checkpoint=preemptible.resume_from())

    The checkpoints are the Trainer's own, in its `output_dir`. A job that trains several models gives each a `name`.
    Outside fairgpu it does nothing.
    """

    def __init__(self, *, name: str | None = None, every: float | None = 1800) -> None:
        self._training = Training(name, every)
        self._due = self._stopping = self._finished = False
        self._saved_step = 0

    def resume_from(self) -> str | None:
        """The last whole checkpoint of this training, if there is one."""
        saved = self._training.resumable()
        return str(_or_its_successor(Path(saved.path))) if saved else None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._training.in_a_job:
            return
        _check(args)
        saved = self._training.saved()
        self._finished = bool(saved and saved.finished)
        self._saved_step = state.global_step
        if saved:
            path = _or_its_successor(Path(saved.path))
            if state.global_step != _step(path):
                raise BadInput(
                    f"train() is not resuming from this job's checkpoint, {path}: "
                    "call it with resume_from_checkpoint=preemptible.resume_from()"
                )
            self._finished |= state.global_step >= state.max_steps
            self._record(state, path, self._finished)
        job.should_stop(agree=bool)  # From here on, the stop signal lets the current step finish.

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, *, model: Any, **_: Any) -> None:
        if self._finished:  # The Trainer takes one step before it asks whether it is done, so make that step harmless.
            model.zero_grad(set_to_none=True)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._training.in_a_job:
            return
        if self._finished:
            control.should_training_stop = True
            control.should_save = control.should_evaluate = False
        elif job.should_stop():
            self._stopping = control.should_save = True
            control.should_evaluate = False  # Evaluation would come before the save, and may outlast the grace period.
        else:
            self._due |= job.should_save(every=self._training.every)
            # The end of an epoch may save this step too, and would do so over the recorded checkpoint.
            if self._due and not control.should_training_stop and not float(state.epoch).is_integer():
                control.should_save = True

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._finished:
            control.should_save = control.should_evaluate = False
        elif self._training.in_a_job and control.should_training_stop and state.global_step != self._saved_step:
            control.should_save = True

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._training.in_a_job:
            return
        self._record(state, Path(args.output_dir, f"checkpoint-{state.global_step}"), control.should_training_stop)
        job._say_once_a_node("saved")
        self._due, self._saved_step = False, state.global_step
        if self._stopping:
            if state.is_world_process_zero:
                print(f"\nfairgpu: told to stop; saved step {state.global_step}")
            raise SystemExit(STOPPED)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        job._stop_watching()

    def _record(self, state: Any, path: Path, finished: bool) -> None:
        _wait_for_every_rank()
        if state.is_world_process_zero:
            self._training.record(path, finished)
        _wait_for_every_rank()


def _wait_for_every_rank() -> None:
    job._any_rank(False)


def _check(args: Any) -> None:
    if args.save_only_model:
        raise BadInput("with save_only_model a preempted job would lose its optimizer: leave it out")
    if not Path(args.output_dir).resolve().is_relative_to(job.checkpoint_dir().resolve()):
        warnings.warn(
            f"the next attempt can resume only if it finds output_dir {args.output_dir!r} as this one leaves it. "
            "output_dir=job.checkpoint_dir() makes sure of that.",
            stacklevel=1,
        )


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def _or_its_successor(recorded: Path) -> Path:
    """With `save_total_limit`, the Trainer deletes a checkpoint once it has written the next, before it tells us."""
    later = [
        file.parent
        for file in recorded.parent.glob("checkpoint-*/trainer_state.json")  # The Trainer writes this file last.
        if file.parent.name.removeprefix("checkpoint-").isdigit() and _step(file.parent) > _step(recorded)
    ]
    if (recorded / "trainer_state.json").exists():
        return recorded
    if not later:
        raise FairgpuError(
            f"this job's checkpoint, {recorded}, is gone: submit it again with output_dir=job.checkpoint_dir(), "
            "which every attempt can reach"
        )
    return min(later, key=_step)
