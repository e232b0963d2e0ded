"""For code that runs inside a job: when to stop, and where and when to save.

    from fairgpu import job

    for step in range(load(job.checkpoint_dir()), steps):
        train(step)
        if job.should_stop():
            with job.saving(job.checkpoint_dir() / "state.pt") as draft:
                save(draft, step + 1)
            raise SystemExit(143)

It tells the scheduler how the job saves, through lines in the job's output. Outside fairgpu it says nothing, nothing
ever asks for a stop, and signals are left alone. This file needs only the standard library of Python 3.9, so a copy of
it works in an image that lacks fairgpu.

It also works in a job that was given to sbatch, in a partition that fairgpu governs. There the notice is the signal
TERM, USR1 or USR2 itself.
"""

# ruff: noqa: PTH110, PTH115, PTH123, PTH208

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]  # This is `signal` without its slow enums.
import os
import sys
import time

TYPE_CHECKING = False  # This avoids importing `typing`.
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path
    from types import FrameType

__all__ = ["attempt", "checkpoint_dir", "done", "protected_for", "saved", "saving", "should_save", "should_stop"]

_TORCHRUN_WAITS = 30  # Before PyTorch 2.12, torchrun kills its workers this many seconds after its signal.


class _Process:
    """This process's state. A forked child starts afresh."""

    def __init__(self, alone: bool = False) -> None:
        self.alone = alone  # A forked child inherits torch.distributed, but must not join its collectives.
        self.watching = False  # The program polls `should_stop`, so the stop signal need not end it.
        self.stopping = False
        self.done = False
        self.signalled = False  # Under sbatch, the notice has come.
        self.unsaved_since: float | None = None


_process = _Process()


def attempt() -> int:
    """Which start of the job this is, from 1. Outside fairgpu, 1."""
    if _under_sbatch():
        return int(os.environ.get("SLURM_RESTART_COUNT") or 0) + 1
    return int(os.environ.get("FAIRGPU_ATTEMPT") or 1)


def checkpoint_dir(outside: str | os.PathLike[str] = "checkpoints") -> Path:
    """The folder that every attempt of this job shares. Outside fairgpu, `outside`. It is created if need be.

    Under sbatch it is a folder in `outside`, such as job-18.
    """
    from pathlib import Path

    if _under_sbatch():
        task = os.environ.get("SLURM_ARRAY_TASK_ID")
        id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}" if task else os.environ["SLURM_JOB_ID"]
        outside = Path(outside, f"job-{id}")
    folder = Path(os.environ.get("FAIRGPU_CHECKPOINT_DIR") or outside).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def protected_for() -> float:
    """Seconds until the job may be preempted; 0 if it may be now. Outside fairgpu, infinity."""
    return 0.0 if _noticed() else max(_protected_until() - time.time(), 0.0)


def should_stop(*, agree: Callable[[bool], bool] | None = None) -> bool:
    """Whether to save and exit now.

    The first call tells the scheduler that the job saves at the notice, and from then on the job's stop signal no
    longer ends this process.

    Once torch.distributed is initialised this is a collective: all ranks call it at the same step, and get the same
    answer. `agree` replaces that. It takes this rank's answer and returns whether any rank's was true;
    `agree=bool` asks nobody.
    """
    if not _in_a_job():
        return False
    if not _process.watching:
        _start_watching()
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
    _process.unsaved_since = None  # Count from the next call, so that a slow save does not make another due.
    return True


def saved() -> None:
    """Tell the scheduler that all work so far is safe. `saving` does this by itself."""
    _say("saved")


def done() -> None:
    """Tell the scheduler that all the job's work is finished, so that exit status 0 is a success even after a notice.

    From then on the job's stop signal no longer ends this process.
    """
    if _in_a_job():
        _process.done = True
        _catch_stop_signals()
        _say("done")


class saving:  # It is named like a function, as contextlib's classes are.
    """`with saving(path) as draft:` write the file `draft`. It replaces `path` only once it is whole and on disk.

    Use it only for checkpoints, since it then tells the scheduler that all work so far is safe.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        from pathlib import Path

        self._path = Path(path).resolve()
        # The suffix is kept, since some writers choose a format by it. A killed save leaves one draft for each rank,
        # which the next save reuses.
        rank = os.environ.get("RANK") or os.environ.get("SLURM_PROCID", "")
        self._draft = self._path.with_name(f".draft{rank}-{self._path.name}")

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
                _put_in_place(self._draft, self._path)
                saved()
        finally:
            self._draft.unlink(missing_ok=True)


def _put_in_place(draft: Path, path: Path) -> None:
    _sync(draft)
    draft.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    try:
        fd = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
    except OSError:
        if not path.is_dir():  # Not every file system can sync a folder.
            raise


def _in_a_job() -> bool:
    return bool(os.environ.get("FAIRGPU_NOTICE_FILE")) or _under_sbatch()


def _under_sbatch() -> bool:
    """Whether fairgpu started this job in Slurm, where nothing of fairgpu's runs beside it."""
    is_governed = os.environ.get("SLURM_JOB_PARTITION", "").endswith("-fairgpu")
    return is_governed and not os.environ.get("FAIRGPU_NOTICE_FILE")


def _noticed() -> bool:
    return _process.signalled or os.path.exists(os.environ.get("FAIRGPU_NOTICE_FILE", ""))


def _protected_until() -> float:
    return float(os.environ.get("FAIRGPU_PROTECTED_UNTIL") or "inf")


def _say(words: str) -> None:
    """Send the scheduler a line through the job's output.

    One short write is never interleaved with another. It begins with a newline, since a progress bar may have left a
    line unfinished.
    """
    if not _in_a_job():
        return
    try:
        output = _open_the_output()
        try:
            os.write(output, f"\nfairgpu: {words}\n".encode())
        finally:
            os.close(output)
    except OSError:
        pass  # A failed report must not stop the training.


def _say_once_a_node(words: str) -> None:
    if os.environ.get("LOCAL_RANK", "0") == "0":
        _say(words)


def _open_the_output() -> int:
    """Open the output of the job's first process, since a script or launcher may have redirected this one's."""
    try:
        for path in _outputs_of(_first_process()):
            if os.readlink(path).startswith(("pipe:", "/dev/pts/")):
                output = os.open(path, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
                os.set_blocking(output, True)
                return output
    except OSError:
        pass
    if not os.get_inheritable(2):
        raise OSError("stderr was closed, and one of the program's own files has taken its number")
    return os.dup(2)


def _first_process() -> str:
    """The folder in /proc of the furthest ancestor that belongs to this attempt."""
    mark = b"FAIRGPU_NOTICE_FILE=" + os.fsencode(os.environ.get("FAIRGPU_NOTICE_FILE", ""))
    first = process = "/proc/self"
    try:
        while True:
            parent = int(_read(f"{process}/stat").rpartition(b")")[2].split()[1])
            process = f"/proc/{parent}"
            if mark in _read(f"{process}/environ").split(b"\0"):
                first = process
    except OSError:  # There is no parent, or it belongs to another user.
        return first


def _outputs_of(process: str) -> list[str]:
    """List the descriptors that may be the process's output.

    While it runs `train >log 2>&1`, a shell holds its own output only as two copies under other numbers.
    """
    paths = list(filter(os.path.lexists, [f"{process}/fd/1", f"{process}/fd/2"]))
    if os.readlink(f"{process}/exe").endswith(("sh", "busybox")):
        held = (f"{process}/fd/{number}" for number in os.listdir(f"{process}/fd"))
        written = {path: os.readlink(path) for path in held if os.lstat(path).st_mode & 0o200}
        paths += [path for path, file in written.items() if list(written.values()).count(file) > 1]
    return paths


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _start_watching() -> None:
    import atexit

    _process.watching = True
    _catch_stop_signals()
    atexit.register(_stop_watching)  # The job's script may go on to another program.
    _say_once_a_node("saves=notice")
    if _torchrun_cuts_the_grace_short():
        _say_once_a_node(
            f"warning: torchrun before PyTorch 2.12 kills a save after {_TORCHRUN_WAITS} s, whatever the job's grace. "
            "Submit with --signal WINCH, which torchrun ignores, or upgrade PyTorch."
        )


def _stop_watching() -> None:
    """Training is over, so let the stop signal end whatever follows. This does nothing once a stop is under way."""
    if _process.watching and not (_process.stopping or _process.done):
        _process.watching = False
        _say_once_a_node("saves=never")


def _torchrun_cuts_the_grace_short() -> bool:
    release = str(getattr(sys.modules.get("torch"), "__version__", "")).split(".")[:2]
    grace = os.environ.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "")
    return (
        _under_torchrun()
        and os.environ.get("FAIRGPU_SIGNAL", "TERM") in ("TERM", "INT", "HUP", "QUIT")  # torchrun catches only these.
        and all(number.isdigit() for number in (*release, grace))
        and [int(number) for number in release] < [2, 12]
        and int(grace) > _TORCHRUN_WAITS
    )


def _under_torchrun() -> bool:
    return _in_a_job() and "TORCHELASTIC_RUN_ID" in os.environ


def _is_distributed() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return hasattr(distributed, "is_initialized") and bool(sys.modules["torch.distributed"].is_initialized())


def _any_rank(mine: bool) -> bool:
    """Nodes get their notices at different moments, and a rank that stopped alone would leave the rest waiting."""
    if _process.alone or not _is_distributed():
        return mine
    torch = sys.modules["torch"]
    backends = torch.distributed.get_backend_config()  # This is like "cuda:nccl" or "cpu:gloo,cuda:nccl".
    device = "cpu" if "cpu:gloo" in backends else backends.partition(":")[0]
    votes = torch.tensor([int(mine)], device=device)
    torch.distributed.all_reduce(votes)
    return bool(votes.item())


def _stop_signals() -> set[int]:
    """Return the job's stop signal, and SIGTERM, which torchrun sends to the other ranks when one has exited."""
    chosen = getattr(signal, f"SIG{os.environ.get('FAIRGPU_SIGNAL', 'TERM')}", signal.SIGTERM)
    # A program that does not poll may leave these two to a library, which would not replace a handler of ours.
    warnings = {signal.SIGUSR1, signal.SIGUSR2} if _under_sbatch() and _process.watching else set()
    return {chosen, signal.SIGTERM, *warnings} - {signal.SIGKILL}


def _stop_is_handled() -> bool:
    """Call this at a stop signal. When Slurm itself ends a job, the notice comes just after the signal."""
    if not (_process.watching or _process.done):
        return False
    _process.signalled |= _under_sbatch()
    deadline = time.monotonic() + float(os.environ.get("FAIRGPU_NOTICE_LAG") or 0)
    while not (_process.stopping or _noticed()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return _process.stopping or _noticed()


def _default_handler(number: int) -> object:
    return signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL


def _on_signal(number: int, frame: FrameType | None) -> None:
    """Ignore the signal that follows a notice, so that the step can finish and save. Otherwise act as by default."""
    # The second case is a later handler that chains to this one.
    if _stop_is_handled() or signal.getsignal(number) is not _on_signal:
        return
    if (_noticed() or _under_sbatch()) and _waits_for_its_ranks(frame):
        return
    signal.signal(number, _default_handler(number))
    try:
        signal.raise_signal(number)
    finally:
        signal.signal(number, _on_signal)


def _waits_for_its_ranks(frame: FrameType | None) -> bool:
    """Whether this process is waiting in torch.multiprocessing.spawn, whose ranks would die unsaved if it exited."""
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != ("torch.multiprocessing.spawn", "join"):
        frame = frame.f_back
    return frame is not None


def _catch_stop_signals() -> None:
    try:
        for number in _stop_signals():
            if signal.getsignal(number) == _default_handler(number):  # The program's own handler is left in place.
                signal.signal(number, _on_signal)
    except ValueError:
        pass  # Only the main thread may set a handler, which is why this also runs on import.


def _leave_the_signalled_group() -> None:
    """torchrun and Slurm signal whole process groups. That would kill the data loaders, and the rank with them."""
    if (_under_torchrun() or _under_sbatch()) and os.getpgrp() != os.getpid():
        os.setpgid(0, 0)


def _keep_data_loaders_from_the_signal() -> None:
    """Move spawned data loaders out of the group as they import this module. Forked ones leave in `_after_fork`."""
    from multiprocessing import forkserver

    command = _read("/proc/self/cmdline")
    if b"\0--multiprocessing-fork" in command or b"\0from multiprocessing.forkserver " in command:
        _leave_the_signalled_group()
    # Loaders die with the fork server that started them, so it must import this module too.
    modules = forkserver._forkserver._preload_modules  # type: ignore[attr-defined]
    forkserver.set_forkserver_preload([*modules, __name__])


def _after_fork() -> None:
    global _process
    for number in _stop_signals() - {signal.SIGTERM} if _under_sbatch() else ():
        if signal.getsignal(number) is _on_signal:  # srun's signals reach every process of its tasks.
            signal.signal(number, signal.SIG_IGN)
    _process = _Process(alone=_is_distributed())
    _leave_the_signalled_group()
    for number in _stop_signals():
        if signal.getsignal(number) is _on_signal:
            signal.signal(number, _default_handler(number))


if _in_a_job():
    _catch_stop_signals()
if _under_torchrun():
    _keep_data_loaders_from_the_signal()
if hasattr(os, "fork"):  # Outside fairgpu, this may be Windows.
    os.register_at_fork(after_in_child=_after_fork)
