"""Snapshots, scripts and output files, which only their owner's processes may touch."""

import hashlib

import pytest

from tests.support.machine import HOME

pytestmark = pytest.mark.xdist_group("accounts")


def test_they_are_made_with_the_owners_rights_and_hidden_from_others(lab):
    script = '#!/bin/sh\n#SBATCH --output=logs/out\necho x >made; stat -c %U . made job.sh "$0"; pwd'
    lab.out("ada", f"mkdir code && echo '{script}' >code/job.sh")
    *owners, folder = lab.out("ada", "cd code && fairgpu run --snapshot job.sh").splitlines()[:5]
    assert owners == ["ada"] * 4
    assert lab.out("ada", f"stat -c %U code/logs/out; cat {folder}/made").split() == ["ada", "x"]
    assert "Permission denied" in lab.refusal("bo", f"cat {folder}/made")
    assert "Permission denied" in lab.refusal("bo", f"ls {HOME}/snapshots")
    assert "Cannot write" in lab.run("ada", f"fairgpu run --output {HOME}/planted true").stdout


def test_an_account_that_cannot_submit_cannot_fill_the_disk_with_snapshots(lab):
    assert "system account" in lab.refusal("daemon", "cd /opt/fairgpu/bin; fairgpu submit --snapshot true")
    assert not lab.out("root", f"find {HOME} -path '*/snapshots/{hashlib.sha256(b'daemon').hexdigest()[:32]}*'")


PRUNE = """
from pathlib import Path
from fairgpu.cli.as_root import start_launcher_and_give_up_root
launcher = start_launcher_and_give_up_root(home := Path("/var/lib/pruned"))
from fairgpu.executors.base import Finished
from fairgpu.executors.local import LocalExecutor, this_machine
executor = LocalExecutor(home, this_machine(1), launcher)
executor.open(lambda seen: None)
print(executor.prune([Finished(id=1, user="ada", attempts=1)]))
"""


def test_pruning_has_only_the_owners_rights(lab):
    ada, bo = (f"/var/lib/pruned/users/{lab.uids[name]}" for name in ("ada", "bo"))
    lab.out(
        "root",
        f"""mkdir -p {ada}/work/1 {bo}/checkpoints/1; ln -s {bo}/checkpoints {ada}/checkpoints
        chown fairgpu /var/lib/pruned; chown -hR ada {ada}; chown -R bo {bo}; chmod 700 {bo}""",
    )
    assert "Permission denied" in lab.out("root", f"python -c '{PRUNE}'")
    lab.out("root", f"test -d {bo}/checkpoints/1 && test ! -e {ada}/work/1")
