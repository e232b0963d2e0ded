"""A real disk fills up, and later has room again."""

from contextlib import closing

import pytest

from fairgpu import Unavailable
from fairgpu.client import client as client_module
from fairgpu.executors.base import Ended, Paused, Stalled
from fairgpu.executors.local import LocalExecutor, this_machine
from tests.chaos.disk import full, out_of_inodes, read_only, small_disk, with_own_mounts
from tests.chaos.scene import scene
from tests.executors.conftest import Harness
from tests.support.postgres import PostgresServer
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(client_module, "RESUBMIT_FOR", 0.2)


@with_own_mounts
def test_a_full_state_folder_refuses_changes_and_answers_questions(tmp_path):
    with small_disk(32) as disk, scene(tmp_path, home=disk / "home") as it:
        with full(disk):
            it.end_a_job()
            eventually(lambda: "step failed" in it.server.log)
            with pytest.raises(Unavailable, match="disk is full") as refusal:
                it.load.submit()
            assert "Nothing changed" in str(refusal.value) and "may have been queued" not in str(refusal.value)
            with pytest.raises(Unavailable, match=r"disk is full.*Nothing changed"):
                it.client.cancel(it.lasting)
            assert f"the disk of {it.server.home} is full" in it.client.why(it.waiting)["reason"]
            assert len(it.client.jobs()) == 3
            assert it.server.log.count("step failed") == 1
        it.recovers()


@with_own_mounts
def test_a_full_state_folder_pauses_the_queue_although_postgresql_has_room(tmp_path, postgres):
    with small_disk(32) as disk, scene(tmp_path, postgres.new_database(), disk / "home") as it:
        with full(disk):
            it.end_a_job()
            assert it.client.wait(it.ending, timeout=60)["exit_code"] == 3
            it.server.restart()
            for job in (it.waiting, it.load.submit(budget="b")):
                assert f"the disk of {it.server.home} is full" in it.client.job(job)["reason"]
                assert it.client.job(job)["state"] == "queued"
        it.recovers()


@with_own_mounts
def test_a_full_disk_under_postgresql_refuses_changes(tmp_path):
    with (
        small_disk(128) as disk,
        closing(PostgresServer(disk)) as postgres,
        scene(tmp_path, postgres.new_database()) as it,
    ):
        with full(disk):
            it.end_a_job()
            with pytest.raises(Unavailable, match=r"No space left on device.*Nothing changed"):
                for _ in range(1000):  # its tables' last pages have some room
                    it.load.submit()
            assert it.client.job(it.lasting)["state"] == "running"
        it.recovers()


@pytest.mark.parametrize("visible", [True, False], ids=["in df", "only in a write, like a quota"])
@pytest.mark.parametrize("fault", [full, out_of_inodes, read_only])
@with_own_mounts
def test_an_attempt_that_was_already_committed_waits_for_the_disk(tmp_path, monkeypatch, fault, visible):
    if not visible:
        monkeypatch.setattr("fairgpu.executors.local.disk._is_full", lambda _: False)
    with small_disk(8, files=300) as disk:
        local = Harness(lambda: LocalExecutor(disk / "home", this_machine(2)), cwd=str(tmp_path))
        with closing(local.executor):
            with fault(disk):
                patient, cancelled = local.start("echo >> started; exit 5"), local.start("echo >> started")
                eventually(lambda: local.reports(Stalled, patient) and local.reports(Stalled, cancelled))
                assert str(disk) in local.reports(Stalled, patient)[0].message
                assert local.stopped(cancelled).noticed
                assert not local.reports(Ended, patient)
            assert local.ended(patient).exit_code == 5
    assert (tmp_path / "started").read_text() == "\n"
    assert [seen.reason is None for seen in local.seen if isinstance(seen, Paused)] == [False, True]
