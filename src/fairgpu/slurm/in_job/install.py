"""Make the folder with a job's Slurm commands. They run a copy of this code, so an upgrade never changes them."""

from __future__ import annotations

import io
import os
import pkgutil
import re
import shlex
import sys
import zipfile

from .allocation import FOLDER

# A job gets fairgpu's version of every command, so that none of them contacts a real Slurm.
REPORTS = ("sacct", "sacctmgr", "sdiag", "seff", "sinfo", "sprio", "sreport", "sshare", "sstat")
NAMES = ("srun", "scontrol", "squeue", "scancel", "sbatch", "salloc", "sattach", "sbcast", "strigger", *REPORTS)
USERS_BASH_ENV = "FAIRGPU_SLURM_BASH_ENV"

# `bash -l` reads this after its profile, which often resets PATH. The function helps a script that resets PATH itself.
_BASH_ENV = """\
[[ -z ${{{users}-}} || ! -r ${users} ]] || . "${users}"
[[ ${{PATH-}} == {bin}:* ]] || PATH={bin}:${{PATH-}}
command_not_found_handle() {{
    [[ -x {bin}/$1 ]] && exec {bin}/"$1" "${{@:2}}"
    echo "$0: line ${{BASH_LINENO-}}: $1: command not found" >&2
    return 127
}}
"""
# This is the job's slurm.conf. A real Slurm's command fails to parse the line, and prints it.
_NO_SLURM = "This job runs under fairgpu, whose Slurm commands are in $FAIRGPU_SLURM/bin: keep that first on the PATH\n"


def archive() -> bytes:
    """A zip file that Python can run, with this package and the little that it needs of the one above."""
    own = ("__init__", *(module.name for module in pkgutil.iter_modules(sys.modules[__package__].__path__)))
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as zipped:
        zipped.writestr(zipfile.ZipInfo("__main__.py"), "from slurm.in_job.commands import main; main()")
        for name in ("__init__", "notation", *(f"in_job/{each}" for each in own)):
            source = pkgutil.get_data(__package__.rpartition(".")[0], f"{name}.py") or b""
            zipped.writestr(zipfile.ZipInfo(f"slurm/{name}.py"), source, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def install(folder: str, env: dict[str, str]) -> None:
    """Make the folder, and change `env` so that the commands are found."""
    for name in (os.path.dirname(folder), folder, f"{folder}/bin", f"{folder}/steps", f"{folder}/tmp"):
        os.makedirs(name, 0o700, exist_ok=True)
    program = _write_program(folder)
    for name in NAMES:
        os.symlink(program, f"{folder}/bin/{name}")
    start = _BASH_ENV.format(users=USERS_BASH_ENV, bin=shlex.quote(f"{folder}/bin"))
    for name, text in (("bash_env", f"{{\n{start}}} 2>/dev/null\n"), ("slurm.conf", _NO_SLURM)):
        with open(f"{folder}/{name}", "wb") as file:
            file.write(os.fsencode(text))
    if "BASH_ENV" in env:
        env[USERS_BASH_ENV] = env["BASH_ENV"]
    env.update(variables(folder, env), BASH_ENV=f"{folder}/bash_env")


def variables(folder: str, env: dict[str, str]) -> dict[str, str]:
    path = [each for each in env.get("PATH", f"/usr/local/bin:{os.defpath}").split(":") if each != f"{folder}/bin"]
    return {
        FOLDER: folder,
        "PATH": ":".join([f"{folder}/bin", *path]),
        "SLURM_CONF": f"{folder}/slurm.conf",
        "SLURM_TMPDIR": env.get("SLURM_TMPDIR") or f"{folder}/tmp",  # Slurm does not set it, but many sites do.
    }


def without_commands(env: dict[str, str]) -> dict[str, str]:
    """Undo what `install` did to an environment, for a job that is submitted from inside another."""
    if not (folder := env.get(FOLDER)):
        return env
    ours = f"{folder}/bash_env", f"{folder}/tmp"
    env = {name: value for name, value in env.items() if name != FOLDER and value not in ours}
    if USERS_BASH_ENV in env:
        env.setdefault("BASH_ENV", env.pop(USERS_BASH_ENV))
    if "PATH" in env:
        env["PATH"] = ":".join(each for each in env["PATH"].split(":") if each != f"{folder}/bin")
    return env


def _write_program(folder: str) -> str:
    """Write the one program behind every command. On a `noexec` file system it is kept in this process's memory.

    It is no shell script, because a shell may drop variables.
    """
    python = os.path.realpath(sys.executable)
    if not re.fullmatch(r"\S{1,120}", python):  # A #! line cannot hold this path.
        python = f"/proc/{os.getpid()}/exe"
    path = f"{folder}/program"
    if os.statvfs(folder).f_flag & os.ST_NOEXEC:
        writable = os.memfd_create("slurm")
        path = f"/proc/{os.getpid()}/fd/{os.open(f'/proc/self/fd/{writable}', os.O_RDONLY)}"
        os.close(writable)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
        file.write(os.fsencode(f"#!{python} -IS\n") + archive())
    return path
