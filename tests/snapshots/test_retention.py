"""The cleaner, on the state folder of a real server that has stopped."""

import os
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from fairgpu.config import parse_config
from fairgpu.controller import file_cleaner, jobs
from fairgpu.errors import BadInput
from fairgpu.executors.base import Finished
from fairgpu.executors.local import LocalExecutor, this_machine
from fairgpu.executors.local.state_folder import check_leftovers
from fairgpu.spec import JobSpec
from fairgpu.store import sqlite
from fairgpu.store.store import Store
from fairgpu.units import DAY
from tests.server.conftest import Rig
from tests.support.server import Server


def test_only_the_files_of_jobs_that_ended_long_ago_go(tmp_path, monkeypatch):
    code, home = tmp_path / "code", tmp_path / "server/home"
    code.mkdir()
    with closing(Server(tmp_path / "server", "retention: 30d")) as server:
        client = server.start().client()
        done = client.submit(["sh", "-c", "echo hello"], snapshot=True, cwd=code)["id"]
        client.wait(done, 60)
        (code / "edit").touch()
        array = client.submit(["true"], snapshot=True, cwd=code, array="0-1", hold=True)["id"]
        assert [client.job(id)["folder"] for id in (array, f"{array}_0")] == [
            f"{home}/work/{id}/files" for id in ("%j", array + 1)
        ]
        client.cancel(f"{array}_0")
        server.stop()
        (home / "checkpoints/99").mkdir()  # of a job that a restored database does not know
        for path in home.glob("snapshots/*/*"):
            os.utime(path, (0, 0))

        store, executor = Store(*sqlite.engines(home / "fairgpu.db")), LocalExecutor(home, this_machine(1))
        with closing(store), closing(executor):
            executor.open(lambda _: None)
            clock = SimpleNamespace(now=lambda: store.last_mark.time + days * DAY)
            days = 10_000
            file_cleaner.Cleaner(store, executor, clock, None).clean()
            assert len(list(home.glob(f"snapshots/{'?' * 32}/*"))) == 1
            days, keen = 29, file_cleaner.Cleaner(store, executor, clock, 30 * DAY)
            keen.clean()
            assert (home / f"checkpoints/{done}").exists() and (home / f"work/{done}").exists()

            days = 31
            with monkeypatch.context() as patch:
                patch.setattr(executor, "prune", lambda jobs: dict.fromkeys(jobs, "the disk is read-only"))
                keen.clean()
            monkeypatch.setattr(file_cleaner, "RETRY_ROUNDS", 1)
            keen.clean()
        assert [path.name for path in (*home.glob("checkpoints/*"), *home.glob("work/*"))] == ["99"]
        assert not any(home.glob("snapshots/*trimmed/*"))
        (home / "checkpoints/99").rmdir()
        assert check_leftovers(home, ()) == done

        server.start()
        assert "deleted" in server.cli("logs", done).stdout
        client.release(array)
        assert client.wait(f"{array}_1", 60)["state"] == "succeeded"


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path / "fairgpu.db")
    yield rig
    rig.store.close()


def test_a_job_keeps_its_files_while_an_unfinished_one_depends_on_it(rig):
    def submit(**options):
        return rig.do(
            lambda lab: jobs.submit(lab.jobs, lab.tokens, rig.admin, JobSpec.of(("true",), budget="a", **options), None)
        )

    def clean():
        keen.clean()
        return [job.id for job in executor.prune.call_args.args[0]]

    first, other, array = submit(), submit(), submit(array="0-1")
    follower = submit(after=(f" ANY:{first} ", f"{array}_1"), hold=True)
    for job in (first, other, array + 1, array + 2):
        rig.end(job)
    rig.clock.time += 2 * DAY
    executor = Mock(**{"prune.return_value": {}})
    keen = file_cleaner.Cleaner(rig.store, executor, rig.clock, DAY)
    assert clean() == [other]
    rig.do(lambda lab: jobs.cancel(lab.jobs, rig.admin, follower))
    assert clean() == [first, array + 1, array + 2]


def test_a_deletion_that_hangs_holds_up_other_users_only_once(tmp_path, monkeypatch):
    executor, remove = LocalExecutor(tmp_path, this_machine(1)), Mock(side_effect=[TimeoutError, None])
    monkeypatch.setattr(executor.as_user, "remove", remove)
    due = [Finished(1, "ada", 1), Finished(2, "ada", 1), Finished(3, "bo", 1)]
    assert list(executor.prune(due)) == due[:2]
    assert [call.args[0].id for call in remove.call_args_list] == [1, 3]


def test_the_setting():
    assert [parse_config(text, "f").retention for text in ("", "retention: forever")] == [None, None]
    assert parse_config("retention: 90d", "f").retention == 90 * DAY
    for text in ("0", "3m", "90", "[]"):
        with pytest.raises(BadInput, match="retention"):
            parse_config(f"retention: {text}", "f")
