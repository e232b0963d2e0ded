"""Boots what `fairgpu slurm configure` writes, as five servers on one machine, and governs it.

The servers have pretend driver files, a port each, and no cgroups. Their units' commands run without systemd.
"""

import shlex
from contextlib import closing

from tests.support.slurm import SlurmCluster
from tests.support.waiting import eventually

HEAD = r"""
set -e
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs -o mode=755 tmpfs /var/spool
echo 127.0.0.1 gpu1 gpu2 gpu3 gpu4 gpu5 >>/etc/hosts
fairgpu slurm configure
sed -i 's|proctrack/cgroup|proctrack/linuxproc|; /^TaskPlugin/d' /etc/slurm/slurm.conf
echo CgroupPlugin=disabled >>/etc/slurm/cgroup.conf
install -d -o slurm -g slurm /run/slurmctld
setpriv --reuid=slurm --regid=slurm --init-groups slurmctld -D >/var/log/slurmctld 2>&1 &
"""
SERVER = r"""
set -e
hostname gpu$n
for folder in /etc/slurm /run /var/spool /proc/driver /sys/bus /dev; do
    [ $folder != /etc/slurm ] || cp -p /etc/slurm/slurm.key /var/lib/key$n
    mount -t tmpfs -o mode=755 tmpfs $folder
done
cp -p /var/lib/key$n /etc/slurm/slurm.key
mkdir /run/slurm
mknod -m 666 /dev/null c 1 3
mknod -m 666 /dev/urandom c 1 9
for gpu in 0 1; do
    bus=0000:0$gpu:00.0
    mkdir -p /proc/driver/nvidia/gpus/$bus /sys/bus/pci/drivers/nvidia/$bus
    printf 'Model: \t\t NVIDIA H100\nDevice Minor: \t %s\n' $gpu >/proc/driver/nvidia/gpus/$bus/information
    cat /sys/devices/system/cpu/online >/sys/bus/pci/drivers/nvidia/$bus/local_cpulist
    mknod -m 666 /dev/nvidia$gpu c 1 3
done
start=$(sed -n 's/^ExecStart=//p' /etc/systemd/system/slurmd.service.d/fairgpu.conf)
start=${start/--systemd/-D}
eval "${start/\$\$gres/\$gres Port=1800$n}"
"""


class BareServers(SlurmCluster):
    """It borrows a test cluster's namespaces and users, and leaves that cluster's own daemons idle."""

    _prelude = ""

    def __init__(self):
        super().__init__()
        self._prelude = "unset SLURM_CONF; "

    def command(self, user, script):
        return super().command(user, self._prelude + script)


def test_five_bare_servers_become_a_governed_cluster():
    with closing(BareServers()) as lab:
        lab.out("root", HEAD)
        eventually(lambda: lab.run("root", "scontrol ping").returncode == 0)
        for n in range(1, 6):
            lab.out("root", f"n={n} unshare --mount --uts bash -c {shlex.quote(SERVER)} >/var/log/gpu{n} 2>&1 &")
        eventually(lambda: lab.out("ada", "sinfo -h -o '%D %t %G'").startswith("5 idle gpu:nvidia_h100:2"))

        lab.serve("--config /etc/fairgpu.yaml")
        lab.out("root", "fairgpu slurm govern gpu --yes")
        said = lab.out(
            "ada", "srun -N5 --gres=gpu:2 -t 5 sh -c 'echo $(hostname) $SLURM_JOB_PARTITION $CUDA_VISIBLE_DEVICES'"
        )
        assert sorted(said.splitlines()) == [f"gpu{n} gpu-fairgpu 0,1" for n in range(1, 6)]
        assert [each for each in lab.json("root", "doctor") if each["status"] == "problem"] == []
        lab.out("root", "fairgpu slurm release gpu")
        assert lab.out("bo", "srun --gres=gpu:1 printenv SLURM_JOB_PARTITION") == "gpu"
