"""Start the job's command, or say why it cannot start."""

# ruff: noqa: PTH103, PTH112, PTH113, PTH118, PTH120, PTH123

import errno
import fcntl
import os
import signal
import termios
import warnings  # noqa: F401  # or os.execvpe would import it, in every job
from contextlib import suppress

from . import copier, owner, processes, work_folder

_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}


class CannotStartError(Exception):
    def __init__(self, message: str, status: int = 126) -> None:
        super().__init__(message)
        self.status = status


def start(
    command: list[bytes], cwd: bytes, env: dict[bytes, bytes], setup: dict[str, bytes], output: int, complaints: int
) -> int:
    """The pid of the main process. If it cannot become the command, it says why on `complaints` and exits."""
    if pid := os.fork():
        return pid
    status, copy = 126, None
    try:
        _detach(output)
        owner.become()
        with suppress(OSError):  # Under Yama, this lets a debugger that `fairgpu exec` runs attach to the job.
            owner.prctl(processes.PR_SET_PTRACER, os.getppid())
        _make_private_folder(env[b"FAIRGPU_CHECKPOINT_DIR"])
        if "umask" in setup:
            os.umask(int(setup["umask"], 8))
        if "output" in setup:
            copy = _copy_output(setup["output"])
        if "snapshot" in setup:
            _unpack(setup, cwd)
            _restore(setup, cwd, b"%s.%s" % (env[b"FAIRGPU_JOB_ID"], env[b"FAIRGPU_ATTEMPT"]))
        _enter(cwd)
        if "script" in setup:
            _write_script(setup["script_file"], setup["script"])
        _become(command, env)
    except CannotStartError as error:
        status, complaint = error.status, str(error).encode(errors="replace")
        os.write(complaints, complaint)
        if copy is not None:
            os.write(copy, b"fairgpu: %s\n" % complaint)
    finally:
        os._exit(status)


def start_beside(
    command: list[bytes], cwd: bytes, env: dict[bytes, bytes], setup: dict[str, bytes], files: list[int]
) -> int:
    """The pid of a command of `fairgpu exec`, which has these files as its stdin, stdout and stderr."""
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
        if "umask" in setup:
            os.umask(int(setup["umask"], 8))
        _enter(cwd)
        _become(command, env)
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
    os.setpgid(0, 0)  # so that the job's `kill 0` spares the supervisor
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
        file = copier.open_copy(path)
        copier.start(file)
    except OSError as error:
        raise CannotStartError(f"Cannot write {_quote(path)}: {error.strerror}. Choose another --output.") from None
    return file


def _unpack(setup: dict[str, bytes], folder: bytes) -> None:
    """Once for the job, so that a later attempt finds what an earlier one wrote."""
    if os.path.isdir(folder):
        return
    _make_private_folder(setup["snapshot"])
    words, archive = setup["unpack"].split(b"\0"), (os.POSIX_SPAWN_DUP2, int(setup["archive"]), 0)
    try:
        failed = os.waitpid(os.posix_spawn(words[0], words, {}, file_actions=[archive]), 0)[1]
    except OSError:
        failed = True
    if failed:
        raise CannotStartError(f"Cannot unpack its snapshot in {_quote(folder)}: that needs room, tar and gzip.")


def _restore(setup: dict[str, bytes], folder: bytes, attempt: bytes) -> None:
    try:
        work_folder.take_over(setup["snapshot"], attempt, int(setup["archive"]))
        if "origin" in setup:
            work_folder.redirect_imports(setup["snapshot"], setup["origin"], setup["sitecustomize"])
    except OSError as error:
        raise CannotStartError(f"Cannot restore its snapshot in {_quote(folder)}: {error.strerror}.") from None


def _write_script(path: bytes, text: bytes) -> None:
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o700), "wb") as file:
            file.write(text)
    except OSError as error:
        raise CannotStartError(f"Cannot write the job's script to {_quote(path)}: {error.strerror}.") from None


def _become(command: list[bytes], env: dict[bytes, bytes]) -> None:
    program = command[0] if command else b""
    try:
        os.execvpe(program, command, env)
    except ValueError as error:
        raise CannotStartError(f"Cannot run {_quote(program)}: {error}.") from None
    except OSError as error:
        if error.errno == errno.EACCES and b"/" not in program and not _is_found(program, env):
            error.errno = errno.ENOENT  # it was a folder on the PATH that was closed to us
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
