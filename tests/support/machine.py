"""A shared machine for tests: real Unix accounts, in mount and PID namespaces that leave nothing behind."""

import os
import random
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import fairgpu
from fairgpu.cli.permissions import hidden_by
from tests.support.needs import lacking
from tests.support.waiting import eventually

HOME = "/var/lib/fairgpu"
USERS = ("ada", "bo", "cy")
# It gives a mount namespace the users and an installation of fairgpu that they can read.
ACCOUNTS = """
set -e
umask 022
mount -t tmpfs -o mode=755 tmpfs "$scratch"
cd "$scratch"
mkdir upper work opt opt/packages opt/src
mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work overlay /etc
mount --bind "$packages" opt/packages
mount --bind "$source" opt/src
"$python" -m venv --without-pip opt/fairgpu
printf '/opt/src\\n/opt/packages\\n' > "$(echo opt/fairgpu/lib/*/site-packages)/fairgpu.pth"
printf '#!/opt/fairgpu/bin/python\\nfrom fairgpu.cli import main\\nmain()\\n' > opt/fairgpu/bin/fairgpu
chmod +x opt/fairgpu/bin/fairgpu
mount --rbind opt /opt
for folder in /home /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs $folder; done
sed -i -E '/^(ada|bo|cy|lab|fairgpu):/d' /etc/passwd /etc/group /etc/shadow /etc/gshadow
echo "lab:x:$uid:ada" >> /etc/group
for name in ada bo cy; do
    uid=$((uid + 1))
    echo "$name:x:$uid:$uid::/home/$name:/bin/sh" >> /etc/passwd
    echo "$name:x:$uid:" >> /etc/group
    install -d -m 700 -o $uid -g $uid /home/$name
done
"""
SETUP = f"""{ACCOUNTS}
echo ready
exec "$python" -c 'import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); sys.stdin.read()'
"""


def _public_python():
    """Ours may lie in root's home. Another of the same version can use our packages."""
    for python in (Path(sys.executable).resolve(), Path("/usr/bin/python{}.{}".format(*sys.version_info))):
        if python.exists() and not hidden_by([python]) and not python.is_relative_to("/opt"):
            return python
    return lacking("no Python of this version can be read by other accounts: apt install python3")


def accounts_env(scratch, first_uid):
    """The variables that ACCOUNTS needs."""
    scratch.mkdir()
    return {
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "scratch": scratch,
        "python": _public_python(),
        "packages": sysconfig.get_path("purelib"),
        "source": Path(fairgpu.__file__).parents[1],
        "uid": str(first_uid),
    }


class Machine:
    """Skips the test without root, except in CI, where that is a failure. Pids are those of the namespace."""

    def __init__(self, folder):
        if os.geteuid() or subprocess.run(["unshare", "--mount", "--pid", "--fork", "true"]).returncode:
            lacking("real accounts need root, and the right to make namespaces")
        self._log, self.server = folder / "server.log", None
        first = random.randrange(40_000, 60_000)
        self.uids = {name: first + number for number, name in enumerate(USERS, 1)}
        env = accounts_env(folder / "scratch", first)
        command = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", SETUP]
        self._holder = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == b"ready\n"

    def close(self):
        """Every process in the namespace dies with its first."""
        self._holder.communicate()
        if self.server:
            self.server.wait()

    def command(self, user, script):
        namespaces = f"/proc/{self._holder.pid}/ns"
        home = "/" if user not in USERS else f"/home/{user}"
        become = [] if user == "root" else ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        return [
            *("nsenter", f"--mount={namespaces}/mnt", f"--pid={namespaces}/pid_for_children", *become),
            *("env", "-i", "-C", home, f"HOME={home}", "PATH=/opt/fairgpu/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
            *("sh", "-c", script),
        ]

    def run(self, user, script):
        return subprocess.run(
            self.command(user, script), stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=90
        )

    def out(self, user, script):
        done = self.run(user, script)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def refusal(self, user, script):
        done = self.run(user, script)
        assert done.returncode != 0, done.stdout
        assert "Traceback" not in done.stderr
        return done.stderr

    def serve(self, options):
        script = f"echo pid=$$; SERVER_SECRET=1 exec fairgpu serve --multi-user {options}"
        with self._log.open("w") as log:
            self.server = subprocess.Popen(self.command("root", script), stdout=log, stderr=log)
        eventually(lambda: "event=ready" in self.log or self.server.poll() is not None, timeout=60)
        assert self.server.poll() is None, self.log
        self.server_pid = int(re.search(r"pid=(\d+)", self.log)[1])

    @property
    def log(self):
        return self._log.read_text()

    def status(self, pid):
        """The lines of /proc/PID/status, split into words. Empty if it is gone."""
        lines = self.run("root", f"cat /proc/{pid}/status").stdout.splitlines()
        return {key: value.split() for key, _, value in (line.partition(":") for line in lines)}
