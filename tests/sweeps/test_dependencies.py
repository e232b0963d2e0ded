import pytest

from fairgpu.controller import jobs
from fairgpu.errors import BadInput
from fairgpu.spec import JobSpec
from fairgpu.units import HOUR


def after(rig, *ids, **options):
    return rig.submit(after=tuple(map(str, ids)), **options)


@pytest.mark.parametrize("ended_already", [False, True])
@pytest.mark.parametrize(("status", "states"), [(0, "running running cancelled"), (1, "cancelled running running")])
def test_each_form(rig, status, states, ended_already):
    first = rig.submit()
    if ended_already:
        rig.end(first, status)
    others = [after(rig, f"{form}{first}") for form in ("", "any:", "failed:")]
    if not ended_already:
        assert rig.job(others[0])["reason"] == "waiting for job 1 to succeed"
        rig.restart()
        rig.end(first, status)
    assert rig.state(*others) == states


def test_a_requeued_job_has_not_ended(rig):
    first = rig.submit(4, min_runtime=0, pool="p")
    second = after(rig, f"any:{first}", pool="q")
    rig.submit(4, pool="p")
    rig.end(first)
    assert rig.state(first, second) == "queued queued"


def test_a_long_chain_falls_at_once_and_names_the_culprit(rig):
    def chain(lab):
        for id in range(1, 1100):
            jobs.submit(lab.jobs, lab.tokens, rig.admin, JobSpec.of(("x",), budget="a", after=(str(id),)), None)

    rig.submit()
    rig.do(chain)
    rig.end(1, 1)
    assert rig.job(2)["reason"] == "it depends on job 1, which failed"
    assert rig.job(1100)["reason"] == "it depends through job 1099 on job 1, which failed"
    assert rig.job(after(rig, 1100))["reason"] == "it depends through job 1100 on job 1, which failed"


def test_arrays_as_a_whole_and_task_by_task(rig):
    first = rig.submit(array="0-2", pool="p")
    paired = after(rig, f"each:{first}", array="1-2", pool="q")
    whole, rescue, one = (after(rig, text, pool="q") for text in (first, f"failed:{first}", f"{first}_0"))
    rig.end(f"{first}_1")
    rig.end(f"{first}_2", 1)
    assert rig.state(f"{paired}_1", f"{paired}_2", whole, rescue, one) == "running cancelled cancelled queued queued"
    assert rig.job(whole)["reason"] == f"it depends on job {first}_2, which failed"
    rig.end(f"{first}_0")
    assert rig.state(rescue, one) == "running running"


@pytest.mark.parametrize(
    ("text", "array", "problem"),
    [
        ("99", None, "there is no job 99"),
        ("5", None, "there is no job 5"),  # its own id
        ("1_7", None, "no task 7"),
        ("afterok:1", None, "not a dependency"),
        ("each:1", None, "two arrays"),
        ("each:1", "2-3", "no task 3"),
    ],
)
def test_refusals(rig, text, array, problem):
    rig.submit(array="0-2")
    with pytest.raises(BadInput, match=problem):
        after(rig, text, array=array)
    assert rig.submit() == 5


def test_a_pardon_revives_what_the_failure_let_down(either_rig):
    rig = either_rig
    first = rig.submit(array="0", pool="p")
    second = after(rig, first, array="0-1", env={"A": "b"})
    third, rescue = after(rig, second), after(rig, f"failed:{first}", pool="q")
    rig.end(f"{first}_0", 1)
    assert rig.state(first, second, third, rescue) == "failed cancelled cancelled running"
    rig.pardon()
    assert rig.state(first, second, third, rescue) == "running queued queued running"
    rig.restart()
    for label in f"{first}_0", f"{second}_0", f"{second}_1":
        rig.end(label)
    assert rig.state(first, second, third) == "succeeded succeeded running"
    assert rig.executor.started[second + 2, 1][0].env == {"A": "b"}


def test_gated_jobs_are_owed_nothing_and_have_not_waited(either_rig):
    rig = either_rig
    first = rig.submit(1, "a", pool="p")
    second = after(rig, first, budget="b", pool="p")
    rig.submit(4, "b", hold=True)
    rig.wait(5 * HOUR)
    assert rig.usage()["b"]["queued_gpus"] == 0
    rig.end(first)
    rig.wait(HOUR)
    for _ in range(2):
        assert rig.ledger("wanted") == {("p", "a"): 5, ("p", "b"): 1}
        report = rig.report()
        assert (report["budgets"]["b"]["owed"], report["delivered"], report["wait"]["all"]["max"]) == (1, 1, 0)
        rig.restart()
    assert rig.state(second) == "running"
