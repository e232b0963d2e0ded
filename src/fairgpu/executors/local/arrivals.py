"""Prepares a job that was submitted by URL. It brings no environment, and may name paths that this machine lacks."""

import os
import pwd
import sys
from contextlib import suppress
from pathlib import Path

from fairgpu.errors import BadInput
from fairgpu.executors.local.as_user import AsUser
from fairgpu.spec import JobSpec, Payload

_PATH = "/usr/local/bin:/usr/bin:/bin"
_REMEDY = "Give its path there, name its folder with --cwd, set PATH with --env, or send yours with --snapshot"


def login_environment(user: str | None) -> dict[str, str]:
    """Return roughly what a login would set. With no user, the job runs as the server and gets the server's PATH."""
    env = {"HOME": "/", "SHELL": "/bin/sh", "LANG": os.environ.get("LANG", "C.UTF-8")}
    with suppress(KeyError):  # A container's uid may have no account.
        account = pwd.getpwnam(user) if user else pwd.getpwuid(os.geteuid())
        env |= {"USER": account.pw_name, "LOGNAME": account.pw_name, "HOME": account.pw_dir}
        env["SHELL"] = account.pw_shell or env["SHELL"]
    env["PATH"] = f"{env['HOME']}/.local/bin:{_PATH}"
    if user is None:
        env |= {name: os.environ[name] for name in ("HOME", "PATH") if name in os.environ}
    if (ours := str(Path(sys.executable).parent)) not in env["PATH"].split(":"):
        env["PATH"] += f":{ours}"  # A job may call `fairgpu`.
    return env


async def must_be_startable(as_user: AsUser, user: str, spec: JobSpec) -> None:
    """Refuse a missing folder or program. The check runs as the user, so it reveals nothing that a job could not."""
    if spec.after:  # An earlier job may make the folder or the program.
        return
    payload = spec.payload
    folder, program = "" if payload.snapshot else payload.cwd or "", _program(payload)
    search_path = payload.env.get("PATH", payload.inherited_env.get("PATH", os.defpath))
    places = [program] if "/" in program else search_path.split(":")
    if (payload.snapshot or (spec.origins and not folder)) and not all(place.startswith("/") for place in places):
        program = ""  # The program may be among the job's own files.
    what, why = await as_user.look(user, folder, program, search_path)
    if what == "folder":
        raise BadInput(
            f"the job could not enter {folder[:300]!r} on the server ({why}): name a folder that is there with --cwd"
        )
    if what == "program":
        where = "" if "/" in program else f", whose PATH for this job is {search_path[:300]}"
        raise BadInput(f"{program[:300]!r} {why} on the server{where}. {_REMEDY}")


def _program(payload: Payload) -> str:
    if payload.terminal:  # A shell that is missing is replaced by another.
        return ""
    if payload.script is None:
        return payload.command[0]
    first = payload.script.partition("\n")[0]
    return next(iter(first[2:].split()), "") if first.startswith("#!") else ""
