"""Runs sbatch as a job's user. The rights are given up before any folder, file or variable of theirs is used."""

import os
import pwd
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from fairgpu.errors import NOTHING_CHANGED, BadInput, Forbidden, Unavailable
from fairgpu.executors.slurm.commands import PATIENCE
from fairgpu.text import printable

_PATH = "/usr/bin:/bin"
_WRITE = 'mkdir -p "${1%/*}" && cat >"$1"'


class Result(NamedTuple):
    status: int | None  # None means that the command hung, and was killed.
    output: str
    errors: str


def account(user: str) -> pwd.struct_passwd:
    try:
        found = pwd.getpwnam(user)
    except (KeyError, ValueError):
        raise Forbidden(f"{user!r} has no Unix account on the server's machine: ask an administrator for one") from None
    if os.geteuid() not in (0, found.pw_uid):
        raise Forbidden(
            f"this server does not run as root, so it cannot submit a job as {user}: use sbatch, or ask an "
            "administrator to run the server as root"
        )
    return found


def find_sbatch() -> str:
    if not (path := shutil.which("sbatch")):
        raise Unavailable(f"Slurm's sbatch is not on the server's PATH. {NOTHING_CHANGED}")
    return path


def write(user: pwd.struct_passwd, path: str, text: str) -> None:
    """Write a file that only the user may read, and make its folder."""
    done = run(user, ["/bin/sh", "-c", _WRITE, "sh", path], {"PATH": _PATH}, 0o077, text)
    if done.status != 0:
        why = done.errors.rpartition(": ")[2] or "the file system does not answer"
        raise BadInput(f"cannot write {path}: {why}. The server and the nodes must both have your home folder")


def holds(user: pwd.struct_passwd, path: str, text: str) -> bool:
    return run(user, ["cmp", "-s", "-", path], {"PATH": _PATH}, 0o077, text).status == 0


def run(user: pwd.struct_passwd, words: Sequence[str], env: Mapping[str, str], umask: int, input: str = "") -> Result:
    """The user controls the process, so its pipes are read only at its end, which bounds what it can send."""
    identity: dict[str, Any] = {}
    if user.pw_uid != os.geteuid():
        groups = os.getgrouplist(user.pw_name, user.pw_gid)
        identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
    with os.fdopen(os.memfd_create("input"), "w+b") as file:
        file.write(input.encode(errors="surrogateescape"))
        file.seek(0)
        pipe = subprocess.PIPE
        try:  # Python would change folder before it changes user, so the command itself must do that.
            process = subprocess.Popen(
                words, stdin=file, stdout=pipe, stderr=pipe, env=env, cwd="/", umask=umask, start_new_session=True,
                **identity,
            )  # fmt: skip
        except OSError as error:
            return Result(126, "", f"cannot run {words[0]}: {error.strerror}")
    with suppress(subprocess.TimeoutExpired):
        process.wait(PATIENCE)
    status, texts = process.poll(), []
    process.kill()
    for stream in filter(None, (process.stdout, process.stderr)):
        with stream:
            os.set_blocking(stream.fileno(), False)
            data = b""
            with suppress(BlockingIOError):
                data = os.read(stream.fileno(), 1 << 16)
            texts.append("\n".join(map(printable, data.decode(errors="replace").strip().splitlines())))
    return Result(status, *texts)
