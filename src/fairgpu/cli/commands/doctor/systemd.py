"""Checks of the server's unit, as systemd has loaded it."""

import subprocess
from contextlib import suppress
from pathlib import Path

from fairgpu.cli.commands.doctor.findings import Verdicts, ok, problem, warning
from fairgpu.cli.commands.doctor.installation import Installation

UNIT = "fairgpu.service"
# A setting, the value that it needs, and what any other does.
NEEDED = [
    ("KillMode", "process", "a restart kills every job"),
    ("OOMPolicy", "continue", "a job that runs out of memory stops the server"),
    ("SendSIGKILL", "yes", "systemd may refuse to start the server while jobs run"),
    ("PrivateTmp", "no", "jobs do not see /tmp, and lose their own at a restart"),
]


def unit(it: Installation) -> Verdicts:
    if not it.home:
        return
    if not (settings := _find(it)):
        if it.multi_user:
            yield warning(
                "The server is not a systemd service, so nothing will start it after a crash or a reboot.",
                "Install deploy/systemd/fairgpu.service, as docs/shared-server.md describes.",
            )
        return
    name = settings["Id"]
    edit = f"`systemctl {'--user ' * (settings['manager'] == '--user')}edit {name}`"
    for key, needed, harm in NEEDED:
        if settings.get(key, needed) != needed:
            yield problem(f"{name} has {key}={settings[key]}, so {harm}.", f"Set {key}={needed} with {edit}.")
    if it.multi_user and settings.get("StateDirectory"):
        yield problem(
            f"{name} has a StateDirectory, so systemd gives the users' checkpoints to root at the next start.",
            f"Set StateDirectory= to nothing with {edit}.",
        )
    yield ok(f"Jobs outlive a restart of {name}.")


def _find(it: Installation) -> dict[str, str]:
    """The unit whose main process is the server or, if no server runs, the one with the usual name."""
    name = UNIT
    with suppress(OSError):
        last = Path(f"/proc/{it.pid}/cgroup").read_text().strip().rpartition("/")[2]
        name = last if last.endswith(".service") else name
    for manager in ("--system", "--user"):
        settings = _show(manager, name)
        if settings.get("LoadState") == "loaded" and (not it.pid or settings.get("MainPID") == str(it.pid)):
            return {**settings, "manager": manager}
    return {}


def _show(manager: str, name: str) -> dict[str, str]:
    command = ["systemctl", manager, "show", "--", name]
    try:
        shown = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    return {key: value for key, _, value in (line.partition("=") for line in shown.splitlines())}
