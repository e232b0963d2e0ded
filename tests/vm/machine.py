"""A throwaway Debian 12 virtual machine with systemd, the accounts alice and bob, and no network. It needs root.

QEMU emulates it, unless FAIRGPU_TEST_VM_ACCEL is `kvm`. Its image is built once and kept in ~/.cache/fairgpu-vm.
"""

import fcntl
import hashlib
import json
import os
import socket
import subprocess
import uuid
from pathlib import Path

from tests.support.waiting import eventually

HERE = Path(__file__).parent
RECIPE = hashlib.sha256((HERE / "build-image.sh").read_bytes() + (HERE / "agent.py").read_bytes()).hexdigest()[:12]
IMAGE = Path.home() / ".cache/fairgpu-vm" / RECIPE


def build_image():
    IMAGE.mkdir(parents=True, exist_ok=True)
    with (IMAGE / "build.log").open("a") as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        if not (IMAGE / "disk").exists():
            command = ["bash", HERE / "build-image.sh", HERE / "agent.py"]
            assert subprocess.call(command, cwd=IMAGE, stdout=log, stderr=log) == 0, f"see {log.name}"


class VirtualMachine:
    """`folder/share` is /share in the guest, and its console goes to `folder/console.log`."""

    def __init__(self, folder):
        build_image()
        self.folder, self.share = folder, folder / "share"
        self.share.mkdir()
        subprocess.run(["cp", "--sparse=always", IMAGE / "disk", folder / "disk"], check=True)
        subprocess.run(["mke2fs", "-q", "-t", "ext4", folder / "second-disk", "32M"], check=True, capture_output=True)

    def boot(self):
        options = f"""
            -accel {os.environ.get("FAIRGPU_TEST_VM_ACCEL", "tcg")} -m 2048 -smp 2 -nodefaults -nic none -display none
            -drive file=disk,format=raw,if=virtio -drive file=second-disk,format=raw,if=virtio
            -serial file:console.log -device virtio-rng
            -virtfs local,path=share,mount_tag=share,security_model=mapped-xattr
            -chardev socket,id=agent,path=agent.sock,server=on,wait=off
            -device virtio-serial -device virtserialport,chardev=agent,name=agent
        """.split()
        options += ["-kernel", IMAGE / "kernel", "-initrd", IMAGE / "initrd"]
        options += ["-append", "root=/dev/vda rw console=ttyS0 quiet"]
        self._qemu = subprocess.Popen(["qemu-system-x86_64", *options], cwd=self.folder, stdin=subprocess.DEVNULL)
        eventually(lambda: self._qemu.poll() is not None or self._ask("true", 3), timeout=600)
        assert self._qemu.poll() is None, f"see {self.folder}/console.log"

    def shut_down(self):
        self._ask("systemctl poweroff", 30)
        self._qemu.wait(600)

    def cut_power(self):
        self._qemu.kill()
        self._qemu.wait()

    def run(self, script):
        """As root. Returns what it printed."""
        status, output, errors = self._ask(script, 900) or (None, "", "the guest did not answer")
        assert status == 0, f"{script}\n{output}{errors}"
        return output.strip()

    def _ask(self, script, timeout):
        tag = uuid.uuid4().hex
        try:
            with socket.socket(socket.AF_UNIX) as agent:
                agent.settimeout(timeout)
                agent.connect(str(self.folder / "agent.sock"))
                agent.sendall(json.dumps([tag, script]).encode() + b"\n")
                with agent.makefile() as replies:
                    return next((json.loads(line)[1:] for line in replies if line.startswith(f'["{tag}')), None)
        except OSError:
            return None
