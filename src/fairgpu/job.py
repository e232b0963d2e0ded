"""For code that runs inside a job: when to stop, and where and when to save.

    from fairgpu import job

    for step in range(load(job.checkpoint_dir()), steps):
        train(step)
        if job.should_stop():
            with job.saving(job.checkpoint_dir() / "state.pt") as draft:
                save(draft, step + 1)
            raise SystemExit(143)

Outside fairgpu nothing ever asks for a stop, and signals are left alone. This file needs only the standard
library, so a copy of it works in an image that lacks fairgpu.
"""

# ruff: noqa: PTH110

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]  # `signal` without its slow enums
import os
import sys
import time

TYPE_CHECKING = False  # saves importing `typing`
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path
    from types import FrameType

__all__ = ["attempt", "checkpoint_dir", "protected_for", "saving", "should_save", "should_stop"]


class _Process:
    """What this process has said and seen. A forked child starts afresh."""

    def __init__(self, alone: bool = False) -> None:
        self.alone = alone  # it inherited its parent's torch.distributed, and must not speak there
        self.watching = False  # it calls `should_stop`, and so needs no signal
        self.stopping = False
        self.unsaved_since: float | None = None


_process = _Process()


def attempt() -> int:
    """Which start of the job this is, from 1. Outside fairgpu, 1."""
    return int(os.environ.get("FAIRGPU_ATTEMPT") or 1)


def checkpoint_dir(outside: str | os.PathLike[str] = "checkpoints") -> Path:
    """The folder that every attempt of this job shares. Outside fairgpu, `outside`. It is created if need be."""
    from pathlib import Path

    folder = Path(os.environ.get("FAIRGPU_CHECKPOINT_DIR") or outside).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def protected_for() -> float:
    """Seconds until the job may be preempted; 0 if it may be now. Outside fairgpu, infinity."""
    return 0.0 if _noticed() else max(_protected_until() - time.time(), 0.0)


def should_stop(*, agree: Callable[[bool], bool] | None = None) -> bool:
    """Whether to save and exit now. After the first call, the job's stop signal no longer ends this process.

    Once torch.distributed is initialised this is a collective: all ranks call it at the same step, and get the same
    answer. `agree` replaces that. It takes this rank's answer and returns whether any rank's was true;
    `agree=bool` asks nobody.
    """
    if not _in_a_job():
        return False
    if not _process.watching:
        _process.watching = True
        _catch_stop_signals()
    _process.stopping = bool((agree or _any_rank)(_noticed()))
    return _process.stopping


def should_save(*, every: float | None = None, ahead: float = 300, agree: Callable[[bool], bool] | None = None) -> bool:
    """Whether to save and go on: true once `ahead` seconds before protection ends, and after `every` seconds of work.

    It is a collective just as `should_stop` is.
    """
    now = time.time()
    if _process.unsaved_since is None:
        _process.unsaved_since = now
    since = _process.unsaved_since
    due = since < _protected_until() - ahead <= now or (every is not None and now - since >= every)
    if not (agree or _any_rank)(due):
        return False
    _process.unsaved_since = None  # counted from the next call, so that a slow save does not make another due
    return True


class saving:  # named as a function, as contextlib's classes are
    """`with saving(path) as draft:` write the file `draft`. It replaces `path` only once it is whole and on disk."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        from pathlib import Path

        self._path = Path(path).resolve()
        # The suffix stays, since some writers go by it. A kill leaves one draft a rank, which the next save reuses.
        self._draft = self._path.with_name(f".draft{os.environ.get('RANK', '')}-{self._path.name}")

    def __enter__(self) -> Path:
        if self._path.is_dir() or self._draft.is_dir():
            raise IsADirectoryError(f"cannot save {self._path} in one piece: only a file can be, not a folder")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._draft.unlink(missing_ok=True)
        return self._draft

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._draft.is_dir():
            raise IsADirectoryError(f"cannot save {self._path} in one piece: {self._draft} must be a file")
        try:
            if failure is None:
                _sync(self._draft)
                self._draft.replace(self._path)
                _sync(self._path.parent)
        finally:
            self._draft.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    try:
        fd = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
    except OSError:
        if not path.is_dir():  # not every file system can sync a folder
            raise


def _in_a_job() -> bool:
    return bool(os.environ.get("FAIRGPU_NOTICE_FILE"))


def _noticed() -> bool:
    return os.path.exists(os.environ.get("FAIRGPU_NOTICE_FILE", ""))


def _protected_until() -> float:
    return float(os.environ.get("FAIRGPU_PROTECTED_UNTIL") or "inf")


def _is_distributed() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return hasattr(distributed, "is_initialized") and bool(sys.modules["torch.distributed"].is_initialized())


def _any_rank(mine: bool) -> bool:
    """Nodes get their notices at different moments, and a rank that stopped alone would leave the rest waiting."""
    if _process.alone or not _is_distributed():
        return mine
    torch = sys.modules["torch"]
    backends = torch.distributed.get_backend_config()  # such as "cuda:nccl" or "cpu:gloo,cuda:nccl"
    device = "cpu" if "cpu:gloo" in backends else backends.partition(":")[0]
    votes = torch.tensor([int(mine)], device=device)
    torch.distributed.all_reduce(votes)
    return bool(votes.item())


def _stop_signals() -> set[int]:
    """The job's own, and the one that torchrun sends to the other ranks when the first has exited."""
    chosen = getattr(signal, f"SIG{os.environ.get('FAIRGPU_SIGNAL', 'TERM')}", signal.SIGTERM)
    return {chosen, signal.SIGTERM} - {signal.SIGKILL}


def _stop_is_handled() -> bool:
    return _process.watching and (_process.stopping or _noticed())


def _default_handler(number: int) -> object:
    return signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL


def _on_signal(number: int, frame: FrameType | None) -> None:
    """The signal follows the notice by less than a step may take. Any other does what it would have done."""
    if _stop_is_handled() or signal.getsignal(number) is not _on_signal:  # or a later handler passed it on to us
        return
    signal.signal(number, _default_handler(number))
    try:
        signal.raise_signal(number)
    finally:
        signal.signal(number, _on_signal)


def _catch_stop_signals() -> None:
    try:
        for number in _stop_signals():
            if signal.getsignal(number) == _default_handler(number):  # a handler of the program's own stays
                signal.signal(number, _on_signal)
    except ValueError:
        pass  # only the main thread may, which is why this is also done on import


def _leave_the_signalled_group() -> None:
    """torchrun signals each rank's whole process group. That would kill the data loaders, and the rank with them."""
    if _in_a_job() and "TORCHELASTIC_RUN_ID" in os.environ and os.getpgrp() != os.getpid():
        os.setpgid(0, 0)


def _after_fork() -> None:
    global _process
    _process = _Process(alone=_is_distributed())
    _leave_the_signalled_group()
    for number in _stop_signals():
        if signal.getsignal(number) is _on_signal:
            signal.signal(number, _default_handler(number))


if _in_a_job():
    _catch_stop_signals()
    if "--multiprocessing-fork" in getattr(sys, "orig_argv", ()):  # a spawned child, importing the main module
        _leave_the_signalled_group()
if hasattr(os, "fork"):  # outside fairgpu, this may be Windows
    os.register_at_fork(after_in_child=_after_fork)
