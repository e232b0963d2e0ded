"""A restored backup catches up with what has become of its jobs, nodes and tokens."""

import pytest

from fairgpu import Client, FairgpuError
from fairgpu.controller import jobs, nodes
from fairgpu.controller.controller import Controller
from fairgpu.errors import Unavailable
from fairgpu.executors.base import AttemptId, Ended
from fairgpu.store import sqlite
from fairgpu.store.copy import copy
from fairgpu.units import SECOND
from tests.server.conftest import FlakyStore
from tests.support.waiting import eventually

OBEDIENT = "trap 'exit 0' TERM; echo $FAIRGPU_JOB_ID.$FAIRGPU_ATTEMPT >> starts; while :; do sleep 0.05; done"


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_restore_undoes_no_stop_cancellation_or_revocation(serve, request, tmp_path, kind):
    new_url = request.getfixturevalue("postgres").new_database if kind == "postgres" else None
    database = ("--database", new_url()) if new_url else ()
    server = serve(None, ("--fake-gpus", "2", "--port", "0", *database))
    client, file, backup = server.client(), server.home / "fairgpu.db", str(tmp_path / "backup.db")

    def submit(**options):
        return client.submit(["sh", "-c", OBEDIENT], cwd=str(server.folder), min_runtime=0, **options)["id"]

    def starts():
        return sorted((server.folder / "starts").read_text().split())

    (server.folder / "starts").touch()
    preempted, cancelled = submit(), submit()
    eventually(lambda: len(starts()) == 2)
    dependant, queued, held = submit(after=[str(preempted)]), submit(array="0-2"), submit(env={"KEY": "hunter2"})
    token = client.create_token()
    copy(database[1] if database else str(file), backup)

    client.revoke_token(token["id"])
    client.hold(held)
    client.cancel(queued)
    client.cancel(cancelled)
    client.wait(cancelled, 60)
    forgotten = client.wait(client.submit(["true"], gpus=2)["id"], 60)["id"]
    eventually(lambda: f"{preempted}.2" in starts())
    server.kill()
    if new_url:
        server.options[-1] = new_url()
    file.unlink(missing_ok=True)
    copy(backup, server.options[-1] if new_url else str(file.with_name("restored")))
    if not new_url:
        file.with_name("restored").rename(file)  # The old log is still there.
    server.start()

    eventually(lambda: [each["outcome"] for each in client.job(preempted)["attempts"]] == ["preempted", "running"])
    states = [client.job(id)["state"] for id in (cancelled, dependant, queued, held)]
    assert states == ["cancelled", "queued", "cancelled", "queued"] and client.job(held)["held"]
    with pytest.raises(FairgpuError, match="token"):
        Client(server.url, token["token"]).jobs()
    assert client.wait(client.submit(["true"])["id"], 60)["id"] > forgotten
    assert starts() == [f"{preempted}.1", f"{preempted}.2", f"{cancelled}.1"]
    assert "has caught up" in server.log and "has caught up" not in server.restart().log
    assert b"hunter2" not in next(server.home.glob("journal.*")).read_bytes()


class Restorer:
    def __init__(self, rig):
        self.rig, self.journal, self.backup = rig, rig.path.with_name("journal"), rig.path.with_name("backup")
        rig.store.keep_journal(self.journal)

    def back_up(self):
        copy(str(self.rig.path), str(self.backup))

    def restore(self):
        rig = self.rig
        rig.store.close()
        rig.path.unlink()
        copy(str(self.backup), str(rig.path))
        rig.store = FlakyStore(*sqlite.engines(rig.path))
        rig.store.keep_journal(self.journal)
        rig.controller = Controller(rig.store, rig.executor, rig.policy, rig.clock)
        rig.settle()


@pytest.fixture
def restorer(rig):
    return Restorer(rig)


def test_the_jobs_of_a_backup_become_all_that_they_were(rig, restorer):
    retried, failed = rig.submit(retries=1), rig.submit(env={"KEY": "secret"})
    array = rig.submit(array="0-5%2")
    ids = [retried, failed, array, *range(array + 1, array + 7)]
    ids += [rig.submit(after=(str(on),)) for on in (retried, failed, array)]
    ids.append(released := rig.submit(gpus=4, hold=True))
    restorer.back_up()
    for job, attempt, status in [(retried, 1, 1), (failed, 1, 1), (array + 1, 1, 0), (retried, 2, 0)]:
        rig.wait(SECOND)
        rig.end(job, attempt, status)
    rig.do(lambda lab: jobs.cancel(lab.jobs, rig.admin, array + 2, array + 5))
    rig.do(lambda lab: nodes.drain(lab.nodes, rig.admin, "host", "fans", force=False))
    rig.store.fails = "after"
    with pytest.raises(Unavailable):
        rig.store.unreadable = True
        rig.do(lambda lab: jobs.hold(lab.jobs, rig.admin, released, False))
    rig.store.fails, rig.store.unreadable = None, False
    rig.wait(SECOND)

    def everything():
        views = [rig.job(id) for id in ids if id != array]
        return (
            views,
            rig.store.array(array).ends,
            rig.node(),
            rig.usage(),
            rig.store.past_payload(rig.store.job(failed)),
        )

    before = everything()
    for _ in range(2):
        restorer.restore()
        assert everything() == before
    with pytest.raises(ValueError):
        rig.store.payload(rig.store.job(failed))


@pytest.mark.parametrize("missing", range(5))
def test_a_journal_that_lacks_a_line_still_leaves_a_database_that_works(rig, restorer, missing):
    blocker, job = rig.submit(gpus=4), rig.submit(retries=2)
    restorer.back_up()
    old = restorer.journal.read_bytes()
    rig.wait(SECOND)
    rig.end(blocker)
    rig.end(job, 1, 1)
    rig.do(lambda lab: jobs.hold(lab.jobs, rig.admin, job, True))
    rig.end(job, 2, 1)
    rig.do(lambda lab: jobs.hold(lab.jobs, rig.admin, job, False))
    lines = restorer.journal.read_bytes()[len(old) + 1 :].split(b"\n")
    lines[missing] = lines[missing][:50]
    restorer.journal.write_bytes(b"\n".join([old, *lines]))
    restorer.restore()
    rig.do(lambda lab: jobs.hold(lab.jobs, rig.admin, job, False))
    rig.end(job, 3)
    seen = rig.job(blocker)  # Only the first line says how it ended.
    assert (seen["state"], seen["held"]) == (("succeeded", False) if missing else ("queued", True))
    assert (len(seen["attempts"]), rig.job(job)["state"]) == (1, "succeeded")


def test_a_notice_that_the_database_cannot_explain_is_no_success(rig):
    job = rig.submit()
    dependant = rig.submit(after=(str(job),))
    rig.executor.report(Ended(AttemptId(job, 1), 0, noticed=True))
    rig.settle()
    assert [(rig.job(id)["state"], rig.job(id)["held"]) for id in (job, dependant)] == [
        ("queued", True),
        ("queued", False),
    ]
