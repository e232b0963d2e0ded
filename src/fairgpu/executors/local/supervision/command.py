"""Start the job's command, or say why it cannot start."""

import errno
import fcntl
import os
import select
import signal
import termios
import warnings  # noqa: F401  # Otherwise os.execvpe would import it in every job.
from contextlib import suppress

from . import owner, processes, work_folder
from .requests import RunJob

_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}


class CannotStartError(Exception):
    def __init__(self, message: str, status: int = 126) -> None:
        super().__init__(message)
        self.status = status


def start(job: RunJob, archive: int, output: int, errors: int) -> int:
    """Fork the job's main process and return its pid. If it cannot start, it writes why to `errors` and exits."""
    if pid := os.fork():
        return pid
    status, copy = 126, None
    try:
        _detach(output)
        owner.become()
        with suppress(OSError):  # Under Yama, this lets a debugger that `fairgpu exec` runs attach to the job.
            owner.prctl(processes.PR_SET_PTRACER, os.getppid())
        _make_private_folder(job.env[b"FAIRGPU_CHECKPOINT_DIR"])
        if job.umask is not None:
            os.umask(job.umask)
        if job.output:
            copy = _copy_output(job.output)
        if job.snapshot:
            _unpack(*job.snapshot, job.cwd, archive)
            _restore(job, job.snapshot[0], archive)
        _enter(job.cwd)
        if job.script:
            _write_script(*job.script)
        _exec(job.command, job.env)
    except CannotStartError as error:
        status, message = error.status, str(error).encode(errors="replace")
        os.write(errors, message)
        if copy is not None:
            os.write(copy, b"fairgpu: %s\n" % message)
    finally:
        os._exit(status)


def start_beside(job: RunJob, command: list[bytes], env: dict[bytes, bytes], files: list[int]) -> int:
    """Fork a command of `fairgpu exec`, with `files` as its stdin, stdout and stderr, and return its pid."""
    if pid := os.fork():
        return pid
    status = 126
    try:
        _reset_signals()
        os.setsid()
        for number, file in enumerate(files):
            os.dup2(file, number)
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY)
        owner.prctl(processes.PR_SET_DUMPABLE, 1)  # Otherwise, after a change of uid, its /proc is root's.
        with suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
            score.write(b"1000")  # If memory runs out, the kernel kills this before the job.
        if job.umask is not None:
            os.umask(job.umask)
        _enter(job.cwd)
        _exec(command, env)
    except CannotStartError as error:
        status = error.status
        os.write(2, f"fairgpu: {error}\n".encode(errors="replace"))
    finally:
        os._exit(status)


def _reset_signals() -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _detach(output: int) -> None:
    os.setpgid(0, 0)  # In a group of its own, the job's `kill 0` spares the supervisor.
    _reset_signals()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)


def _make_private_folder(path: bytes) -> None:
    try:
        for folder in (os.path.dirname(path), path):
            os.makedirs(folder, 0o700, exist_ok=True)
    except OSError as error:
        raise CannotStartError(f"Cannot make the job's folder {_quote(path)}: {error.strerror}.") from None


def _enter(cwd: bytes) -> None:
    try:
        os.chdir(cwd)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise CannotStartError(f"Cannot enter the job's folder {_quote(cwd)}: {why}.") from None


def _copy_output(path: bytes) -> int:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
        os.set_blocking(file, True)  # Only the opening must not wait, as it would for a FIFO that nobody reads.
        _start_copier(file)
    except OSError as error:
        raise CannotStartError(f"Cannot write {_quote(path)}: {error.strerror}. Choose another --output.") from None
    return file


def _unpack(work: bytes, words: list[bytes], folder: bytes, archive: int) -> None:
    """Unpack the snapshot only once for a job, so that a later attempt finds what an earlier one wrote."""
    if os.path.isdir(folder):
        return
    _make_private_folder(work)
    as_stdin = (os.POSIX_SPAWN_DUP2, archive, 0)
    try:
        failed = os.waitpid(os.posix_spawn(words[0], words, {}, file_actions=[as_stdin]), 0)[1]
    except OSError:
        failed = True
    if failed:
        raise CannotStartError(f"Cannot unpack its snapshot in {_quote(folder)}: that needs room, tar and gzip.")


def _restore(job: RunJob, work: bytes, archive: int) -> None:
    try:
        work_folder.take_over(work, b"%s.%s" % (job.env[b"FAIRGPU_JOB_ID"], job.env[b"FAIRGPU_ATTEMPT"]), archive)
        if job.imports:
            work_folder.redirect_imports(work, *job.imports)
    except OSError as error:
        raise CannotStartError(f"Cannot restore its snapshot in {_quote(job.cwd)}: {error.strerror}.") from None


def _write_script(path: bytes, text: bytes) -> None:
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o700), "wb") as file:
            file.write(text)
    except OSError as error:
        raise CannotStartError(f"Cannot write the job's script to {_quote(path)}: {error.strerror}.") from None


def _exec(command: list[bytes], env: dict[bytes, bytes]) -> None:
    program = command[0] if command else b""
    try:
        os.execvpe(program, command, env)
    except ValueError as error:
        raise CannotStartError(f"Cannot run {_quote(program)}: {error}.") from None
    except OSError as error:
        if error.errno == errno.EACCES and b"/" not in program and not _is_found(program, env):
            error.errno = errno.ENOENT  # Only a folder on the PATH was unreadable.
        status = 127 if error.errno in (errno.ENOENT, errno.ENOTDIR) else 126
        raise CannotStartError(f"Cannot run {_quote(program)}: {_explain(error, program, env)}", status) from None


def _is_found(program: bytes, env: dict[bytes, bytes]) -> bool:
    folders = [""] if b"/" in program else os.get_exec_path(env)  # type: ignore[arg-type]
    return any(os.path.isfile(os.path.join(os.fsencode(folder), program)) for folder in folders)


def _explain(error: OSError, program: bytes, env: dict[bytes, bytes]) -> str:
    if error.errno == errno.EACCES:
        return "permission denied. Is it a file, and executable (chmod +x)?"
    if error.errno == errno.ENOEXEC:
        return "it is not a program for this machine. A script needs a first line such as #!/bin/sh."
    if error.errno not in (errno.ENOENT, errno.ENOTDIR):
        return f"{error.strerror}."
    if _is_found(program, env):
        return "its interpreter was not found. Check its #! line, and that it has no Windows line endings."
    if b" " in program:
        return "command not found. Give its arguments as separate words, or use sh -c '...'."
    if b"/" in program:
        return "no such file."
    if os.path.isfile(program):
        return "command not found. To run the file in this folder, put ./ before its name."
    return "command not found on the submitter's PATH."


def _quote(name: bytes) -> str:
    return repr(name[:300].decode(errors="replace"))


def _start_copier(file: int) -> None:
    """Pass this process's output through a copier, which writes it to the log and to `file`.

    The copier is one of the job's processes. So it has only the job's rights, and a file system that hangs holds up the
    job but never its supervisor.
    """
    reader, writer = os.pipe()
    if middle := os.fork():
        os.waitpid(middle, 0)
        os.dup2(writer, 1)
        os.dup2(writer, 2)
        return
    try:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        if not os.fork():  # The copier is an orphan, so the job finds no child that it did not start.
            os.dup2(reader, 0)
            os.dup2(file, 2)
            os.closerange(3, os.sysconf("SC_OPEN_MAX"))
            _copy(source=0, log=1, file=2)
    finally:
        os._exit(0)


def _copy(source: int, log: int, file: int) -> None:
    complained = False
    while data := os.read(source, 1 << 16):
        _write(log, data)
        try:
            _write(file, data)
        except OSError as error:
            if not complained:
                _write(log, f"\nfairgpu: The file of --output lacks some output: {error.strerror}.\n".encode())
            complained = True


def _write(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:
            select.select([], [fd], [])
