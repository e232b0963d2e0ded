from unittest.mock import Mock

import pytest
from sqlalchemy import func, select

from fairgpu.controller import jobs
from fairgpu.controller.jobs import job_views
from fairgpu.errors import BadInput, Forbidden, NotFound, Unavailable
from fairgpu.slurm import array_indices
from fairgpu.spec import JobSpec
from fairgpu.state.callers import Caller
from fairgpu.store import schema
from fairgpu.units import HOUR


def rows(rig, table):
    with rig.store.reading() as db:
        return db.scalar(select(func.count()).select_from(table))


@pytest.mark.parametrize(
    ("text", "wanted", "limit"),
    [
        ("0-3", [0, 1, 2, 3], None),
        ("7, 1,3,5-7", [1, 3, 5, 6, 7], None),
        ("0-15:4%2", [0, 4, 8, 12], 2),
        ("[1-2]%5", [1, 2], 5),
        ("42", [42], None),
    ],
)
def test_slurms_forms(text, wanted, limit):
    assert array_indices.parse(text) == (wanted, limit)
    assert array_indices.parse(array_indices.shorten(wanted))[0] == wanted


@pytest.mark.parametrize(
    "text", ["", "a", "-1", "3-1", "0-9:0", "1,", "0-9%0", "0-9%", "%2", "٣", "0-999999999", "1e3"]
)
def test_a_bad_array_is_refused_and_leaves_nothing(rig, text):
    with pytest.raises(BadInput, match="array"):
        rig.submit(array=text)
    assert rig.submit() == 1


def test_the_limit_holds_through_ends_holds_and_a_restart(rig):
    array = rig.submit(array="5-9%2", env={"A": "b"})
    tasks = [f"{array}_{index}" for index in range(5, 10)]
    assert rig.state(array, *tasks) == "running running running queued queued queued"
    assert rig.job(tasks[2])["reason"] == "its array runs at most 2 at once"
    rig.hold(rig.job(tasks[2])["id"])
    rig.restart()
    rig.end(tasks[0])
    assert rig.state(*tasks) == "succeeded running queued running queued"
    launches = [launch for launch, _ in rig.executor.started.values()]
    assert [(each.array, each.payload.command, each.env) for each in launches] == [
        ((array, index), ("train",), {"A": "b"}) for index in (5, 6, 8)
    ]
    assert rows(rig, schema.contexts) == 1
    assert {state: n for state, n in rig.job(array)["tasks"]["counts"].items() if n} == {
        "queued": 2, "running": 2, "succeeded": 1,
    }  # fmt: skip

    rig.hold(array, False)
    for task, status in zip(tasks[1:], (0, 3, 0, 0), strict=True):
        rig.end(task, status)
    ended = rig.job(array)
    assert (ended["state"], ended["exit_code"], rows(rig, schema.contexts)) == ("failed", 3, 0)
    assert ended["reason"] == f"1 of 5 tasks did not succeed ({tasks[2]}: exited with status 3)"


def test_a_preempted_task_keeps_its_turn(rig):
    array = rig.submit(4, array="0-1%1", min_runtime=0, pool="p")
    other = rig.submit(4, pool="p")
    rig.end(f"{array}_0")
    rig.end(other)
    assert rig.state(f"{array}_0", f"{array}_1") == "running queued"


def test_it_is_all_or_nothing_and_a_retry_makes_no_second_array(either_rig):
    rig = either_rig
    rig.store.fails = "before"
    with pytest.raises(Unavailable):
        rig.submit(array="0-99", key="k")
    rig.store.fails = None
    assert rows(rig, schema.jobs) == 0
    array = rig.submit(array="0-99", key="k")
    rig.restart()
    assert (rig.submit(array="0-99", key="k"), rows(rig, schema.jobs), rig.submit()) == (array, 100, array + 101)


def test_the_end_of_a_task_writes_a_few_rows_however_many_wait(rig):
    array = rig.submit(array="1-2000%4")
    rig.submit(after=(str(array),), array="1-100")
    written = []
    rig.controller.on_step = lambda scheduler, events, writes: written.extend(writes.jobs)
    rig.wait(HOUR)
    rig.end(f"{array}_1")
    assert set(written) == {array + 1, array + 5}


def test_the_queue_folds_the_tasks_that_wait(rig):
    array = rig.submit(array="0-9%2")
    rig.do(lambda lab: jobs.cancel(lab.jobs, rig.admin, lab.jobs.resolve(f"{array}_5")))
    *running, waiting = rig.read(
        lambda lab: job_views.views(lab.jobs, job_views.live_jobs(lab.jobs, None, None, 100, True), True)
    )
    assert [job["array_index"] for job in running] == [0, 1]
    assert (waiting["id"], waiting["state"], waiting["tasks"]["indices"]) == (array, "queued", "2-4,6-9")


def test_cancelling_is_for_the_owner_and_starts_nothing(rig):
    array = rig.submit(array="0-9%2")
    with pytest.raises(Forbidden):
        rig.do(lambda lab: jobs.cancel(lab.jobs, Caller("bo", False), array))
    rig.do(lambda lab: jobs.cancel(lab.jobs, rig.admin, array))
    rig.end(f"{array}_0")
    rig.end(f"{array}_1")
    assert (rig.state(array), rig.job(array)["reason"], len(rig.executor.started)) == ("cancelled", "cancelled", 2)


def test_names_that_are_no_task(rig):
    job, array = rig.submit(), rig.submit(array="0-4:2")
    for label, problem in (f"{job}_0", "not an array"), (f"{array}_1", "no task 1"), ("99_0", "no job 99"):
        with pytest.raises(NotFound, match=problem):
            rig.job(label)
    with pytest.raises(BadInput, match=f"such as {array}_0"):
        rig.read(lambda lab: lab.jobs.record(array))


def test_naming_many_tasks_of_an_array_that_has_ended_reads_it_once(rig, monkeypatch):
    array = rig.do(
        lambda lab: jobs.submit(
            lab.jobs, lab.tokens, rig.admin, JobSpec.of(("true",), budget="a", array="1-50", hold=True), None
        )
    )
    rig.do(lambda lab: jobs.cancel(lab.jobs, rig.admin, array))
    monkeypatch.setattr(rig.store, "array", reads := Mock(wraps=rig.store.array))
    labels = [*(f"{array}_{index}" for index in range(50, 0, -1)), str(array)]
    assert rig.read(lambda lab: lab.jobs.resolve_all(labels)) == list(range(array + 50, array - 1, -1))
    assert reads.call_count == 1
