"""A job that comes from another computer: it needs an environment, and may name what this machine does not have."""

import os
import pwd
import sys
from contextlib import suppress
from pathlib import Path

from fairgpu.api import rate_limits
from fairgpu.controller.jobs.submitting import NewJob
from fairgpu.errors import BadInput
from fairgpu.executors.local.as_user import AsUser

_PATH = "/usr/local/bin:/usr/bin:/bin"
_REMEDY = "Give its path there, name its folder with --cwd, set PATH with --env, or send yours with --snapshot"


def login_environment(user: str | None) -> dict[str, str]:
    """Much as a login would set it. With no user, the job runs as the server does, and finds the same programs."""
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


async def must_be_startable(as_user: AsUser, user: str, new: NewJob) -> None:
    """The user's own rights decide, so a refusal tells them nothing that a job could not have."""
    if new.after:  # An earlier job may make the folder or the program.
        return
    folder, program = "" if new.snapshot else new.cwd or "", _program(new)
    search_path = new.env.get("PATH", new.inherited_env.get("PATH", os.defpath))
    places = [program] if "/" in program else search_path.split(":")
    if (new.snapshot or (new.origins and not folder)) and not all(place.startswith("/") for place in places):
        program = ""  # It may be among the job's own files.
    async with rate_limits.turn("look"):
        what, why = await as_user.look(user, folder, program, search_path)
    if what == "folder":
        raise BadInput(
            f"the job could not enter {folder[:300]!r} on the server ({why}): name a folder that is there with --cwd"
        )
    if what == "program":
        where = "" if "/" in program else f", whose PATH for this job is {search_path[:300]}"
        raise BadInput(f"{program[:300]!r} {why} on the server{where}. {_REMEDY}")


def _program(new: NewJob) -> str:
    if new.terminal:  # A shell that is missing is replaced by another.
        return ""
    if new.script is None:
        return new.command[0]
    first = new.script.partition("\n")[0]
    return next(iter(first[2:].split()), "") if first.startswith("#!") else ""
