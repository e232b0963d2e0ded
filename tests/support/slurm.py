"""A real Slurm for tests: two nodes of four fake GPUs, real Unix accounts, and a fairgpu server that runs inside."""

import ctypes
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from tests.support.machine import ACCOUNTS, USERS, accounts_env
from tests.support.needs import lacking
from tests.support.waiting import eventually

LOCAL_SLURM = Path(__file__).with_name("local-slurm")
FIRST_UID = 47_000
NEWER = os.environ.get("FAIRGPU_TEST_SLURM") == "24.11"
HAS_DATABASE = os.environ.get("FAIRGPU_TEST_SLURMDBD") != "no"
needs_database = pytest.mark.skipif(not HAS_DATABASE, reason="this Slurm has no accounts, QOS or sacct")
# A job is RUNNING before its node has heard of it. A requeue at that moment may cancel it, or lose its signal.
ANNOUNCED = "touch began.$SLURM_JOB_ID; sleep 600"
COMMANDS = [
    "sacct",
    "sacctmgr",
    "salloc",
    "sbatch",
    "scancel",
    "scontrol",
    "sinfo",
    "squeue",
    "srun",
    "sshare",
    "sstat",
]
# Ada works in vision, Bo in language, and Cy in both.
ASSOCIATIONS = """
add account vision fairshare=3
add account language fairshare=1
add user ada account=vision
add user bo account=language
add user cy account=vision,language defaultaccount=vision
"""


class SlurmCluster:
    """Skips the test without root or Slurm, except in CI, where that is a failure."""

    def __init__(self, conf="", database=HAS_DATABASE, more_nodes=""):
        if os.geteuid() or not shutil.which("slurmctld", path="/usr/sbin"):
            lacking("a real Slurm needs root, and `tests/support/local-slurm install`")
        self.folder = Path(tempfile.mkdtemp(prefix="fairgpu-slurm-"))  # Other accounts cannot reach pytest's folders.
        self.folder.chmod(0o755)
        self.conf, self.home = self.folder / "cluster" / "slurm.conf", self.folder / "home"
        self.server = None
        settings = accounts_env(self.folder / "scratch", FIRST_UID)
        before = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in settings.items()) + ACCOUNTS
        try:
            env = os.environ | {"BEFORE_BOOT": before, "EXTRA_CONF": conf, "MORE_NODES": more_nodes}
            env["FAIRGPU_TEST_SLURMDBD"] = "yes" if database else "no"
            subprocess.run([LOCAL_SLURM, "up", self.conf.parent], env=env, check=True)
            self._pid = int((self.conf.parent / "init.pid").read_text())
            if database:
                self.out("root", "xargs -L1 sacctmgr -i", input=ASSOCIATIONS)
            eventually(lambda: self.run("cy", "sbatch --test-only --wrap true").returncode == 0)
        except BaseException:
            self.close()
            raise

    def close(self):
        """Every process in the cluster dies with it."""
        subprocess.run([LOCAL_SLURM, "down", self.conf.parent], check=True)
        if self.server:
            self.server.wait()
        shutil.rmtree(self.folder)

    def command(self, user, script):
        home = f"/home/{user}" if user in USERS else "/home"
        become = [] if user == "root" else ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        return [
            *("nsenter", "-t", str(self._pid), "-n", "-u", "-m", "-p", *become, "env", "-i", "-C", home),
            *(f"HOME={home}", f"USER={user}", "PATH=/opt/fairgpu/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
            *(f"SLURM_CONF={self.conf}", f"FAIRGPU_HOME={self.home}", "bash", "-c", script),
        ]

    def run(self, user, script, input="", timeout=90):
        return subprocess.run(self.command(user, script), input=input, capture_output=True, text=True, timeout=timeout)

    def out(self, user, script, **options):
        done = self.run(user, script, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def json(self, user, arguments):
        return json.loads(self.out(user, f"fairgpu {arguments} --json"))

    def path(self, inside):
        """Where a file of the cluster, such as /home/ada/out, is found from outside."""
        return Path(f"/proc/{self._pid}/root{inside}")

    def sbatch(self, user, options, script="sleep 600"):
        """Returns the job's id."""
        return self.out(user, f"sbatch --parsable {options}", input=f"#!/bin/bash\n{script}\n")

    def await_script(self, user, job):
        """Wait until a job whose script is ANNOUNCED has begun it."""
        eventually(self.path(f"/home/{user}/began.{job}").exists)

    def field(self, job, name):
        """One of the fields of `squeue -O`."""
        return self.out("root", f"squeue -h -a -t all -j {job} -O {name}:")

    def cancel_all(self):
        self.run("root", "squeue -h -a -o %F | sort -u | xargs -r scancel")
        eventually(lambda: not self.out("root", "squeue -h -a"), timeout=90)

    def serve(self, options="", user="root", program="fairgpu"):
        script = f"echo pid=$$; exec {program} serve --slurm {options}"
        with (self.folder / "server.log").open("w") as log:
            self.server = subprocess.Popen(self.command(user, script), stdout=log, stderr=log)
        eventually(lambda: "event=ready" in self.log or self.server.poll() is not None, timeout=60)
        assert self.server.poll() is None, self.log

    def stop_server(self, signal="KILL"):
        pid = re.search(r"pid=(\d+)", self.log)[1]
        self.out("root", f"kill -{signal} {pid}")
        self.server.wait(30)

    @property
    def log(self):
        return (self.folder / "server.log").read_text()

    @contextmanager
    def entered(self):
        """Let this thread, and the threads and processes that it starts, call Slurm's commands as root.

        They join only the cluster's network, so they see neither its accounts nor its /home.
        """

        def join(namespace):
            assert ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0) == 0, os.strerror(ctypes.get_errno())

        with Path("/proc/thread-self/ns/net").open() as ours, Path(f"/proc/{self._pid}/ns/net").open() as theirs:
            join(theirs)
            try:
                with mock.patch.dict(os.environ, SLURM_CONF=str(self.conf), PATH=self._path_to_commands()):
                    yield
            finally:
                join(ours)

    def _path_to_commands(self):
        """The newer Slurm's commands exist only inside the cluster, so scripts lead there."""
        if not NEWER:
            return os.environ["PATH"]
        folder = self.folder / "bin"
        if not folder.exists():
            folder.mkdir()
            for name in COMMANDS:
                (folder / name).write_text(f'#!/bin/sh\nexec nsenter -t {self._pid} -m -w. /usr/bin/{name} "$@"\n')
                (folder / name).chmod(0o755)
        return f"{folder}:{os.environ['PATH']}"
