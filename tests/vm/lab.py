"""fairgpu in the virtual machine, with four pretend GPUs."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import eventually
from tests.vm.machine import VirtualMachine

PROJECT = Path(__file__).parents[2]
PATIENCE = 300
OWN = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"
GREEDY = "python3 -c 'bytearray(b\"x\") * (300 << 20)'"
# No driver is behind these devices, so opening one fails with ENXIO if it is allowed, and with EPERM if it is not.
# /data stands for a disk that the boot does not wait for, and there is swap for jobs to escape into.
INSTALL = """
umask 022
python3 -m venv --without-pip /opt/fairgpu
tar -xf /share/packages.tar -C /opt/fairgpu/lib/python3.11/site-packages
printf '#!/opt/fairgpu/bin/python\\nfrom fairgpu.__main__ import main\\nmain()\\n' > /opt/fairgpu/bin/fairgpu
chmod +x /opt/fairgpu/bin/fairgpu
ln -s /opt/fairgpu/bin/fairgpu /usr/local/bin/
for gpu in 0 1 2 3; do echo "c /dev/nvidia$gpu 0666 - - - 195:$gpu"; done > /etc/tmpfiles.d/gpus.conf
printf 'c /dev/%s 0666 - - - %s\\n' nvidiactl 195:255 nvidia-uvm 509:0 uverbs0 231:192 >> /etc/tmpfiles.d/gpus.conf
systemd-tmpfiles --create gpus.conf
mkdir /data
echo '/dev/vdb /data ext4 nofail 0 0' >> /etc/fstab
mount /data
chmod 1777 /data
fallocate -l 400M /swap; chmod 600 /swap; mkswap /swap; swapon /swap
echo 'budgets: {lab: {share: 1}}' > /etc/fairgpu.yaml
sed '/^ExecStart=/s/$/ --fake-gpus 4/' /share/systemd/fairgpu.service > /etc/systemd/system/fairgpu.service
sed -i '/^ExecStart=/s/$/ --fake-gpus 4/' /share/systemd/fairgpu-personal.service
sync
"""
# It notes each signal, takes three seconds to save, and says whether its disk was still there.
TRAINER = """
import os, signal, time
def note(words):
    with open(f"{os.environ['HOME']}/notes.{os.environ['FAIRGPU_JOB_ID']}", "a") as file:
        print(words, file=file)
signals = []
signal.signal(signal.SIGTERM, lambda *_: (signals.append(1), note("signal")))
print("attempt", os.environ["FAIRGPU_ATTEMPT"])
while not signals:
    time.sleep(0.1)
note(f"notice {os.path.exists(os.environ['FAIRGPU_NOTICE_FILE'])}")
time.sleep(3)
note(f"mounted {os.path.ismount('/data')}")
"""


class Lab(VirtualMachine):
    def install(self):
        packages = self.folder / "packages"
        pip = [sys.executable, "-m", "pip", "install", "-q", "-c", PROJECT / "constraints.txt", "--target", packages]
        subprocess.run([*pip, "--python-version", "3.11", "--only-binary", ":all:", PROJECT], check=True)
        subprocess.run(["tar", "-cf", self.share / "packages.tar", "--mode=a+rX", "-C", packages, "."], check=True)
        subprocess.run(["cp", "-r", PROJECT / "deploy/systemd", self.share], check=True)
        self.run(INSTALL)

    def until(self, script):
        self.run(f"timeout {PATIENCE} sh -c {shlex.quote(f'until {script}; do sleep 0.3; done')}")


class User:
    """Their commands open no session, so that a test decides when they are logged in."""

    def __init__(self, lab, name):
        self.lab, self.name, self.uid = lab, name, lab.run(f"id -u {name}")

    def command(self, script):
        home = f"/home/{self.name}"
        env = f"env -i -C {home} HOME={home} PATH=/usr/local/bin:/usr/bin XDG_RUNTIME_DIR=/run/user/{self.uid}"
        return f"setpriv --reuid={self.name} --regid={self.name} --init-groups {env} bash -ec {shlex.quote(script)}"

    def run(self, script):
        return self.lab.run(self.command(script))

    def await_server(self):
        self.lab.until(self.command("fairgpu queue >/dev/null 2>&1"))

    def submit(self, script, options="", program="bash"):
        return int(self.run(f"fairgpu submit {options} -- {program} -c {shlex.quote(script)}"))

    def finish(self, job):
        """The job as it ended, and its log."""
        self.run(f"timeout {PATIENCE} fairgpu wait {job} || true")
        return self.job(job), self.run(f"fairgpu logs {job}")

    def job(self, job):
        return json.loads(self.run(f"fairgpu show {job} --json"))

    def printed(self, job, pattern):
        return eventually(lambda: re.search(pattern, self.run(f"fairgpu logs {job}")), PATIENCE)

    def cancel(self, *jobs):
        for job in jobs:
            self.run(f"fairgpu cancel {job}; fairgpu wait {job} || true")

    def doctor(self):
        return {found["check"]: found for found in json.loads(self.run("fairgpu doctor --json || true"))}

    def log_in(self):
        self.lab.run(f"systemd-run --unit login-{self.name} --collect -p User={self.name} -p PAMName=login sleep 1d")
        self.lab.until(f"systemctl is-active user@{self.uid}")

    def log_out(self):
        self.lab.run(f"systemctl stop login-{self.name}")
        self.lab.until(f"! loginctl list-sessions | grep {self.name}")
