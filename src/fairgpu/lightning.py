"""A callback for Lightning, whether it is imported as `lightning` or as `pytorch_lightning`."""

from __future__ import annotations

import shutil
import signal
import threading
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fairgpu import job
from fairgpu.errors import BadInput
from fairgpu.resuming import STOPPED, Training

__all__ = ["Preemptible"]

# The two packages are copies of each other, and each accepts only its own Callback.
_PACKAGES = [name for name in ("lightning.pytorch", "pytorch_lightning") if find_spec(name.partition(".")[0])]
if not _PACKAGES:
    raise ModuleNotFoundError("fairgpu.lightning needs Lightning: pip install lightning", name="lightning")


class Preemptible(*(import_module(name).Callback for name in _PACKAGES)):  # type: ignore[misc]
    """Saves and exits on the notice. Also saves before protection ends, after `every` seconds, and at the end.

        preemptible = Preemptible()
        Trainer(callbacks=[preemptible]).fit(model, ckpt_path=preemptible.resume_from())

    A job that trains several models gives each a `name`. Outside fairgpu it does nothing.
    """

    def __init__(self, *, name: str | None = None, every: float | None = 1800) -> None:
        self._training = Training(name, every)

    def resume_from(self) -> str | None:
        """The last whole checkpoint of this training, if there is one."""
        saved = self._training.resumable()
        return saved.path if saved else None

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: Any) -> None:
        """Sharded strategies restore only after `on_fit_start`, and a finished run never reaches `on_train_start`."""
        saved = self._training.saved()
        if not (saved and trainer.state.fn == "fit" and str(trainer.ckpt_path) == saved.path):
            return
        trainer.should_stop = saved.finished  # Otherwise a run that stopped early would go on.
        trainer.strategy.barrier()  # Every rank must read the record before it is rewritten.
        if trainer.is_global_zero:
            self._training.record(Path(saved.path), saved.finished)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if not self._training.in_a_job:
            return
        saved = self._training.saved()
        if saved and str(trainer.ckpt_path) != saved.path:
            raise BadInput(
                f"fit() is not resuming from this job's checkpoint, {saved.path}: "
                "call it with ckpt_path=preemptible.resume_from()"
            )
        job.should_stop(agree=bool)  # From here on, the stop signal lets the current step finish.
        _keep_the_stop_signal_from_lightning()

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int) -> None:
        accumulating = (index + 1) % trainer.accumulate_grad_batches and not trainer.is_last_batch
        if accumulating or not self._training.in_a_job:  # A checkpoint holds no gradients.
            return
        if job.should_stop():
            self._save(trainer)
            if trainer.is_global_zero:
                print(f"\nfairgpu: told to stop; saved step {trainer.global_step}")
            raise SystemExit(STOPPED)
        if job.should_save(every=self._training.every):
            self._save(trainer)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        if self._training.in_a_job:
            self._save(trainer, finished=True)
            job._stop_watching()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        job._stop_watching()  # The program may catch it and go on.

    def _save(self, trainer: Any, finished: bool = False) -> None:
        """Two names take turns, so that the recorded checkpoint is never the one being written."""
        first, second = (self._training.folder / name for name in ("a.ckpt", "b.ckpt"))
        saved = self._training.saved()
        new, old = (second, first) if saved and Path(saved.path) == first else (first, second)
        if trainer.is_global_zero:
            _remove(new)
        trainer.strategy.barrier()
        trainer.save_checkpoint(new, weights_only=False)
        _finish_writing(trainer.strategy.checkpoint_io)
        trainer.strategy.barrier()
        if trainer.is_global_zero:
            self._training.record(new, finished)
            _remove(old)
        trainer.strategy.barrier()
        job._say_once_a_node("saved")


def _keep_the_stop_signal_from_lightning() -> None:
    """Lightning's own handler broadcasts in the middle of a step, and then exits with 0 without saving.

    Lightning restores the original handlers after `fit()`, so this need not be undone.
    """
    theirs = signal.getsignal(signal.SIGTERM)
    if callable(theirs) and theirs is not job._on_signal and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda number, frame: job._stop_is_handled() or theirs(number, frame))


def _finish_writing(plugin: Any) -> None:
    if type(plugin).__name__ == "AsyncCheckpointIO":
        plugin.teardown()  # This waits for the plugin's thread. The next save starts another.


def _remove(checkpoint: Path) -> None:
    if checkpoint.is_dir():  # Sharded strategies write folders.
        shutil.rmtree(checkpoint)
    else:
        checkpoint.unlink(missing_ok=True)
