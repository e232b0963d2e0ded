"""Checks of a multi-user server: what runs as root, and what users can see of each other."""

import sys
from pathlib import Path

from fairgpu.cli import permissions
from fairgpu.cli.commands.doctor.installation import Installation, Verdicts, command_line, ok, problem, skipped, warning
from fairgpu.executors.local.supervision import processes

_INSTALL = "As root, run `umask 022; /usr/bin/python3 -m venv /opt/fairgpu`, and install fairgpu there."


def program(setup: Installation) -> Verdicts:
    if not setup.multi_user or not setup.home:
        return
    paths = permissions.program_files()
    # The server's Python may not be ours.
    paths += [Path(word) for word in setup.arguments[:2] if word.startswith("/")]
    trees = [path for path in paths if path.is_dir()] + [Path(sys.prefix)] * (sys.prefix != sys.base_prefix)
    files = [file for tree in trees for file in tree.rglob("*") if not file.is_symlink()]
    code = [file for file in files if file.suffix in (".py", ".so", ".pth")]
    if hidden := permissions.hidden_by(paths) or permissions.unreadable(code):
        yield problem(f"{hidden} is closed to other accounts, so the server and users cannot load fairgpu.", _INSTALL)
    if loose := permissions.writable_by_others(paths) or next(filter(permissions.is_loose, files), None):
        yield problem(f"Root runs code from {loose}, which not only root can change.", _INSTALL)
    if setup.config and (loose := permissions.writable_by_others([setup.config])):
        yield problem(
            f"Not only root can change {loose}, and the configuration's commands run as the server.",
            "Keep the configuration in /etc, owned by root.",
        )
    yield ok("Everyone can read fairgpu and its Python, and only root can change them.")


def launcher(setup: Installation) -> Verdicts:
    if not setup.multi_user or not setup.info or not setup.home:
        return
    if not setup.arguments:
        yield skipped("You cannot see the server's processes. Root can check this.")
        return
    children = [process.pid for process in processes.scan() if process.parent == setup.pid]
    pid = next((pid for pid in children if any(word.endswith("/launcher.py") for word in command_line(pid))), None)
    if pid is None:
        yield problem("It is not running, so no job can start.", "Restart the server. Running jobs carry on.")
    elif "\nState:\tT" in Path(f"/proc/{pid}/status").read_text():
        yield problem("It is suspended, so no job can start.", f"Run `kill -CONT {pid}`.")
    yield ok(f"It runs as root, with pid {pid}.")


def privacy(setup: Installation) -> Verdicts:
    if not setup.multi_user or not setup.home:
        return
    if Path("/proc/sys/fs/suid_dumpable").read_text().strip() == "1":
        yield problem(
            "fs.suid_dumpable is 1, which lets users trace a job before it has let go of the server's files.",
            "Run `sysctl fs.suid_dumpable=0`, and set that in /etc/sysctl.d.",
        )
    mounts = Path("/proc/self/mounts").read_text(errors="replace").splitlines()
    if not any(line.split()[1] == "/proc" and "hidepid=" in line for line in mounts):
        yield warning(
            "Users can see each other's command lines with `ps`, though not through fairgpu.",
            "Pass secrets in variables, not in arguments. Or mount /proc with hidepid=invisible.",
        )
    yield ok("Users cannot see each other's processes.")
