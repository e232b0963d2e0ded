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
# The boot waits for /scratch but not for /data, and there is swap for jobs to escape into.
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
mkdir /scratch /data
printf '%s\\n' '/var/tmp /scratch none bind 0 0' '/dev/vdb /data ext4 nofail 0 0' >> /etc/fstab
mount /scratch; mount /data
chmod 1777 /data
fallocate -l 400M /swap; chmod 600 /swap; mkswap /swap; swapon /swap
echo 'budgets: {lab: {share: 1}}' > /etc/fairgpu.yaml
sed '/^ExecStart=/s/$/ --fake-gpus 4/' /share/systemd/fairgpu.service > /etc/systemd/system/fairgpu.service
sed -i '/^ExecStart=/s/$/ --fake-gpus 4/' /share/systemd/fairgpu-personal.service
sync
"""
# It notes each signal, takes three seconds to save, and says whether its disks were still there.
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
for disk in ("/scratch", "/data"):
    note(f"{disk} {f' {disk} ' in open('/proc/self/mounts').read()}")
"""
# Under emulation a command takes seconds to start, so the tests poll through the API.
REQUEST = """
import _socket, sys
server = _socket.socket(_socket.AF_UNIX)
server.connect(sys.argv[1])
server.send("{} {} HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n".format(*sys.argv[2:]).encode())
head, _, body = b"".join(iter(lambda: server.recv(1 << 16), b"")).partition(b"\\r\\n\\r\\n")
sys.stdout.buffer.write(body)
sys.exit(head.split()[1] != b"200")
"""


class Lab(VirtualMachine):
    def install(self):
        packages = self.folder / "packages"
        pip = [sys.executable, "-m", "pip", "install", "-qq", "-c", PROJECT / "constraints.txt", "--target", packages]
        subprocess.run([*pip, "--python-version", "3.11", "--only-binary", ":all:", PROJECT], check=True)
        subprocess.run(["tar", "-cf", self.share / "packages.tar", "--mode=a+rX", "-C", packages, "."], check=True)
        subprocess.run(["cp", "-r", PROJECT / "deploy/systemd", self.share], check=True)
        self.run(INSTALL)

    def until(self, script):
        self.run(f"timeout {PATIENCE} sh -c {shlex.quote(f'until {script}; do sleep 0.3; done')}")


class User:
    """Their commands open no session, so that a test decides when they are logged in."""

    def __init__(self, lab, name, state):
        self.lab, self.name, self.uid = lab, name, lab.run(f"id -u {name}")
        self._socket = f"{state}/server.sock"

    def command(self, script):
        home = f"/home/{self.name}"
        env = f"env -i -C {home} HOME={home} PATH=/usr/local/bin:/usr/bin XDG_RUNTIME_DIR=/run/user/{self.uid}"
        return f"setpriv --reuid={self.name} --regid={self.name} --init-groups {env} bash -ec {shlex.quote(script)}"

    def run(self, script):
        return self.lab.run(self.command(script))

    def _request(self, method, path):
        return self.command(f"python3 -IS -c {shlex.quote(REQUEST)} {self._socket} {method} '/v1/jobs{path}'")

    def await_server(self):
        self.lab.until(f"{self._request('GET', '')} >/dev/null 2>&1")

    def submit(self, script, options="", program="bash"):
        return int(self.run(f"fairgpu submit {options} -- {program} -c {shlex.quote(script)}"))

    def job(self, job, wait=0):
        return json.loads(self.lab.run(self._request("GET", f"/{job}?wait={wait}")))

    def log(self, job):
        """That of its latest attempt."""
        attempt = len(self.job(job)["attempts"])
        return self.lab.run(self._request("GET", f"/{job}/logs?attempt={attempt}&wait=5")) if attempt else ""

    def finish(self, job):
        """The job as it ended, and its log."""
        eventually(lambda: self.job(job, wait=20)["ended"], PATIENCE)
        return self.job(job), self.log(job)

    def printed(self, job, pattern):
        return eventually(lambda: re.search(pattern, self.log(job)), PATIENCE)

    def cancel_all(self):
        for job in json.loads(self.lab.run(self._request("GET", "?live=true"))):
            self.lab.run(self._request("POST", f"/{job['id']}/cancel"))
            self.finish(job["id"])

    def doctor(self):
        return {found["check"]: found for found in json.loads(self.run("fairgpu doctor --json || true"))}

    def log_in(self):
        self.lab.run(f"systemd-run --unit login-{self.name} --collect -p User={self.name} -p PAMName=login sleep 1d")
        self.lab.until(f"systemctl is-active user@{self.uid}")

    def log_out(self):
        self.lab.run(f"systemctl stop login-{self.name}")
        self.lab.until(f"! loginctl list-sessions | grep {self.name}")
