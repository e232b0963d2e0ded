"""Snapshots and pruning, on each executor."""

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


def test_a_job_runs_in_its_snapshot_and_keeps_what_it_writes_until_it_is_pruned(harness, tmp_path):
    digest, checksum = upload(harness, tmp_path)
    options = {"command": ("./train",), "snapshot": digest}
    first, neighbour = harness.start(**options), harness.start(**options, gpus=(1,))
    gone = harness.start("echo ran", snapshot="0" * 64, gpus=(2,))
    harness.executor.snapshots.path("ada", "1" * 64).write_bytes(os.urandom(4 << 20))
    damaged = harness.start("echo ran", snapshot="1" * 64, gpus=(3,))
    assert [harness.ended(launch).exit_code for launch in (first, neighbour)] == [0, 0]
    assert harness.output(**options, id=AttemptId(1, 2)) == f"{checksum}2\n"
    assert "submit it again" in harness.ended(gone).message
    assert "unpack" in harness.ended(damaged).message
    assert all(harness.ended(each).exit_code and "ran" not in harness.log(each) for each in (gone, damaged))
    where = harness.executor.work_folder("ada", "1").split()[0]
    assert (tmp_path / "shared" / where / "result").read_text() == "x\nx\n"
    (tmp_path / "shared" / where / "elsewhere").symlink_to(tmp_path / "code")

    assert harness.executor.prune([Finished(1, "ada", 2)]) == {}
    assert [path.parts[-3] for path in tmp_path.rglob("files/result")] == ["2"]
    assert [path.parent.name for path in tmp_path.rglob("w")] == ["2"]
    assert (tmp_path / "code/train").exists()
    assert "was deleted" in harness.log(first)
    assert harness.log(neighbour) == f"{checksum}1\n"
    harness.executor.forget(first.id)
    harness.reopen()
    harness.repeat(first)  # as after a restore from backup
    harness.ended(first)
    assert len(list(tmp_path.rglob("files/result"))) == 1


def test_a_resubmitted_job_runs_in_the_first_ones_copy_though_the_archive_has_gone(harness, tmp_path):
    digest, checksum = upload(harness, tmp_path)
    first = harness.start(command=("./train",), snapshot=digest)
    harness.ended(first)
    harness.executor.snapshots.path("ada", digest).unlink()
    assert harness.output(command=("./train",), snapshot=digest, first_job=first.id.job) == f"{checksum}2\n"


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
