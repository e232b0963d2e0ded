"""Snapshots and pruning, on each executor that has them."""

import hashlib
import os

from fairgpu.executors.base import AttemptId, Finished
from fairgpu.snapshots.pack import pack
from tests.support.cluster import NODES
from tests.support.waiting import eventually

LONG = "é " + "n" * 150


def upload(harness, tmp_path, size=10):
    code = tmp_path / "code"
    (code / LONG).mkdir(parents=True)
    (code / LONG / "data").write_bytes(os.urandom(size))
    (code / "link").symlink_to(f"{LONG}/data")
    (code / "train").write_text(
        '#!/bin/sh\nsha256sum <link; echo x >>result; wc -l <result; : >"$FAIRGPU_CHECKPOINT_DIR/w"'
    )
    (code / "train").chmod(0o755)
    packed, store = pack(str(code)), harness.executor.snapshots
    with store.draft("ada", 0) as draft:
        draft.write(packed.compressed())
        store.keep(draft, packed.digest)
    return packed.digest, f"{hashlib.sha256((code / 'link').read_bytes()).hexdigest()}  -\n"


def test_a_job_runs_in_its_snapshot_and_keeps_what_it_writes_until_it_is_pruned(direct, tmp_path):
    digest, checksum = upload(direct, tmp_path)
    options = {"command": ("./train",), "snapshot": digest}
    first, neighbour = direct.start(**options), direct.start(**options, gpus=(1,))
    gone = direct.start("echo ran", snapshot="0" * 64, gpus=(2,))
    direct.executor.snapshots.path("ada", "1" * 64).write_bytes(os.urandom(4 << 20))
    damaged = direct.start("echo ran", snapshot="1" * 64, gpus=(3,))
    assert [direct.ended(launch).exit_code for launch in (first, neighbour)] == [0, 0]
    assert direct.output(**options, id=AttemptId(1, 2)) == f"{checksum}2\n"
    assert "submit it again" in direct.ended(gone).message
    assert "unpack" in direct.ended(damaged).message
    assert all(direct.ended(each).exit_code and "ran" not in direct.log(each) for each in (gone, damaged))
    where = direct.executor.work_folder("ada", "1").split()[0]
    assert (tmp_path / "shared" / where / "result").read_text() == "x\nx\n"
    (tmp_path / "shared" / where / "elsewhere").symlink_to(tmp_path / "code")

    assert direct.executor.prune([Finished(1, "ada", 2)]) == {}
    assert [path.parts[-3] for path in tmp_path.rglob("files/result")] == ["2"]
    assert [path.parent.name for path in tmp_path.rglob("w")] == ["2"]
    assert (tmp_path / "code/train").exists()
    assert "was deleted" in direct.log(first)
    assert direct.log(neighbour) == f"{checksum}1\n"
    direct.executor.forget(first.id)
    direct.reopen()
    direct.repeat(first)  # as after a restore from backup
    direct.ended(first)
    assert len(list(tmp_path.rglob("files/result"))) == 1


def test_a_resubmitted_job_runs_in_the_first_ones_copy_though_the_archive_has_gone(direct, tmp_path):
    digest, checksum = upload(direct, tmp_path)
    first = direct.start(command=("./train",), snapshot=digest)
    direct.ended(first)
    direct.executor.snapshots.path("ada", digest).unlink()
    assert direct.output(command=("./train",), snapshot=digest, first_job=first.id.job) == f"{checksum}2\n"


def test_a_gang_without_a_volume_gets_a_large_snapshot_across_a_takeover(make_pods, tmp_path, kubernetes):
    pods = make_pods()
    digest, checksum = upload(pods, tmp_path, 8 << 20)
    launch = pods.start(command=("./train",), snapshot=digest, slots=dict.fromkeys(NODES, (0,)))
    eventually(lambda: [pod["status"]["phase"] for pod in kubernetes.pods()].count("Running") == 2)
    pods.reopen()
    pods.repeat(launch)
    assert pods.ended(launch).exit_code == 0
    assert [pods.log(launch, rank) for rank in (0, 1)] == [f"{checksum}1\n"] * 2
    assert pods.executor.work_folder("ada", "1") is None
