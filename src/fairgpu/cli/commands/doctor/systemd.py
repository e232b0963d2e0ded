"""Checks of the server's unit as systemd has loaded it, and of what systemd does to jobs."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from fairgpu.cli.commands.doctor.installation import Installation, Verdicts, ok, problem, warning
from fairgpu.errors import BadInput
from fairgpu.executors.local import confinement

UNIT = "fairgpu.service"
# Each entry has a setting, the value that it needs, and the harm that any other value does.
NEEDED = [
    ("KillMode", "process", "a restart kills every job that has no scope"),
    ("OOMPolicy", "continue", "a job that runs out of memory stops the server"),
    ("SendSIGKILL", "yes", "systemd may refuse to start the server while jobs run"),
    ("PrivateTmp", "no", "jobs do not see /tmp, and lose their own at a restart"),
]
NEEDED_FOR_SLURM = [
    ("KillMode", "process", "a restart interrupts the preemptions that have begun"),
    ("Restart", "always", "governed partitions may be left with no server"),
]


def unit(setup: Installation) -> Verdicts:
    if not setup.home:
        return
    if not (settings := _find(setup)):
        if setup.multi_user or (setup.governing and setup.governing["governed"]):
            file, page = ("fairgpu-slurm.service", "governing") if setup.on_slurm else (UNIT, "operating")
            yield warning(
                "The server is not a systemd service, so nothing will start it after a crash or a reboot.",
                f"Install deploy/systemd/{file}, as docs/{page}.md describes.",
            )
        return
    name = settings["Id"]
    edit = f"`systemctl {'--user ' * (settings['manager'] == '--user')}edit {name}`"
    for key, needed, harm in NEEDED_FOR_SLURM if setup.on_slurm else NEEDED:
        if settings.get(key, needed) != needed:
            yield problem(f"{name} has {key}={settings[key]}, so {harm}.", f"Set {key}={needed} with {edit}.")
    if setup.multi_user and settings.get("StateDirectory"):
        yield problem(
            f"{name} has a StateDirectory, so systemd gives the users' checkpoints to root at the next start.",
            f"Set StateDirectory= to nothing with {edit}.",
        )
    yield ok(f"Jobs outlive a restart of {name}.")


def scopes(setup: Installation) -> Verdicts:
    if not setup.runs_jobs_here:
        return
    offer = confinement.offer(0 if setup.multi_user else _server_uid(setup), setup.pid or os.getpid())
    fake = setup.option("--fake-gpus") or bool(setup.info and setup.info["fake_gpus"])
    with suppress(BadInput):  # The check of the GPUs tells of a missing driver.
        offer = confinement.prepare(offer, setup.multi_user, int(fake) or None)[1]
    message = f"Each job is held to its {', '.join(offer.confined)}. " if offer.confined else ""
    if offer.unconfined:
        message += f"Not confined: {', '.join(offer.unconfined)}, because {offer.why_not_all}."
    if offer.unconfined and setup.multi_user:
        yield warning(message, "Give the machine what docs/operating.md lists under Confinement.")
    yield ok(message.strip())


def logout(setup: Installation) -> Verdicts:
    if not setup.runs_jobs_here or not confinement.has_systemd(os.geteuid()):
        return
    if setup.multi_user:
        logind = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"]
        if setup.info and _output(["busctl", "get-property", *logind, "RemoveIPC"]).split() == ["b", "true"]:
            yield problem(
                "logind has RemoveIPC=yes, so a logout deletes the shared memory of that user's jobs.",
                "Take that setting out of /etc/systemd/logind.conf.d, and restart the server.",
            )
    elif (uid := _server_uid(setup)) and not confinement.lingers(uid):
        yield warning(
            "Logging out may stop the server and its jobs, or delete their shared memory.",
            f"Run `sudo loginctl enable-linger {uid}`.",
        )
    yield ok("Logging out does not harm jobs.")


def _server_uid(setup: Installation) -> int:
    return setup.uid if setup.uid >= 0 else os.geteuid()


def _find(setup: Installation) -> dict[str, str]:
    """The unit whose main process is the server or, if no server runs, the one with the usual name."""
    name = UNIT
    with suppress(OSError):
        last = Path(f"/proc/{setup.pid}/cgroup").read_text().strip().rpartition("/")[2]
        name = last if last.endswith(".service") else name
    for manager in ("--system", "--user"):
        settings = _show(manager, name)
        if settings.get("LoadState") == "loaded" and (not setup.pid or settings.get("MainPID") == str(setup.pid)):
            return {**settings, "manager": manager}
    return {}


def _show(manager: str, name: str) -> dict[str, str]:
    shown = _output(["systemctl", manager, "show", "--", name])
    return {key: value for key, _, value in (line.partition("=") for line in shown.splitlines())}


def _output(command: list[str]) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
