"""Snapshots, scripts and output files, which only their owner's processes may touch."""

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
