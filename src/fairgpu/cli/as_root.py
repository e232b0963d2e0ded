"""What `fairgpu serve --multi-user` does while it is root. The server's own code is loaded only afterwards."""

import os
import pwd
import subprocess
from contextlib import suppress
from pathlib import Path

from fairgpu.cli import permissions
from fairgpu.client.address import SERVER_ACCOUNT
from fairgpu.errors import BadInput, FairgpuError, Forbidden
from fairgpu.executors.local.launcher_client import USERS, RootLauncher

_ADD_ACCOUNT = f"useradd --system --user-group --home-dir /nonexistent --shell /usr/sbin/nologin {SERVER_ACCOUNT}"


def start_launcher_and_give_up_root(home: Path) -> RootLauncher:
    if os.geteuid():
        raise Forbidden("--multi-user starts jobs as their submitters, which needs root: run it with sudo")
    if hidden := permissions.hidden_by(permissions.program_files()):
        raise BadInput(
            f"the server will not run as root, and {hidden} is closed to other accounts: install fairgpu where all "
            "can read it, as with `/usr/bin/python3 -m venv /opt/fairgpu`"
        )
    if hidden := permissions.hidden_by([home.parent]):
        raise BadInput(f"users could not reach {home}, because {hidden} is closed to them: set another FAIRGPU_HOME")
    if loose := permissions.writable_by_others([home.parent]):
        raise BadInput(f"not only root can change {loose}, and so replace {home}: set another FAIRGPU_HOME")
    server = _server_account()
    users = _prepare(home, server)
    os.umask(0o077)
    launcher = RootLauncher(Path(f"/proc/self/fd/{users}"), server.pw_uid)
    os.close(users)
    os.initgroups(server.pw_name, server.pw_gid)
    os.setresgid(server.pw_gid, server.pw_gid, server.pw_gid)
    os.setresuid(server.pw_uid, server.pw_uid, server.pw_uid)
    os.environ.update(HOME=server.pw_dir, USER=server.pw_name, LOGNAME=server.pw_name)
    return launcher


def _server_account() -> pwd.struct_passwd:
    with suppress(KeyError):
        if (found := pwd.getpwnam(SERVER_ACCOUNT)).pw_uid and found.pw_gid:
            return found
        raise BadInput(f"the account {SERVER_ACCOUNT} has root's uid or group: give it its own")
    try:
        subprocess.run(_ADD_ACCOUNT.split(), env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise FairgpuError(f"cannot add the server's account: do so as with `{_ADD_ACCOUNT}`") from None
    return pwd.getpwnam(SERVER_ACCOUNT)


def _prepare(home: Path, server: pwd.struct_passwd) -> int:
    """Give the state folder to the server's account, and open the users' folder in it, which stays root's.

    No symbolic link is followed.
    """
    try:
        home.mkdir(mode=0o700, exist_ok=True)
        folder = os.open(home, os.O_DIRECTORY | os.O_NOFOLLOW)
        owner = os.fstat(folder).st_uid
        if owner != server.pw_uid and (owner or any(home.iterdir())):
            raise BadInput(
                f"{home} is not {SERVER_ACCOUNT}'s: set another FAIRGPU_HOME or, if you trust what is in it, "
                f"run `chown -R {SERVER_ACCOUNT}: {home}`"
            )
        os.fchown(folder, server.pw_uid, server.pw_gid)
        with suppress(FileExistsError):
            os.mkdir(USERS, dir_fd=folder)
        users = os.open(USERS, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        os.close(folder)
    except OSError as error:
        raise BadInput(f"cannot use {home} as the state folder: {error.strerror}. It must not be a link") from None
    if os.fstat(users).st_uid:
        raise BadInput(f"{home / USERS} must be root's, and each folder in it its user's: restore their owners")
    os.fchmod(users, 0o711)
    return users
