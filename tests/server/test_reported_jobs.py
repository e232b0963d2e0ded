"""Jobs that an executor reports, because they were submitted to Slurm or Kubernetes."""

import pytest

from fairgpu.budgets import changes
from fairgpu.budgets.proposals import Apply
from fairgpu.controller.jobs import job_views, resubmitting
from fairgpu.controller.jobs.why import why
from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.errors import Conflict
from fairgpu.executors.base import JobGone, JobSeen
from fairgpu.spec import JobSpec, Payload, Resources
from fairgpu.state.callers import Caller
from fairgpu.units import HOUR, SECOND


def seen(reference, gpus=4, refuse=pytest.fail, **options):
    return JobSeen("ada", reference, JobSpec.of(**{"budget": "a", "each": Resources(gpus)} | options), refuse)


def hear(rig, *observations):
    for observation in observations:
        rig.executor.report(observation)
    rig.settle()


def jobs(rig):
    return [(job.payload.reference, job.job.state) for job in reversed(rig.store.newest_jobs(10, None, None))]


def test_a_job_is_queued_once_and_is_then_like_any_other(rig):
    first, second = seen("slurm:7"), seen("slurm:8", name="two\nlines")
    hear(rig, first, first, second)
    rig.restart()
    hear(rig, second, first)
    assert jobs(rig) == [("slurm:7", "running"), ("slurm:8", "queued")]
    ((launch, _),) = rig.executor.started.values()
    assert (launch.payload, launch.user, launch.min_runtime) == (Payload(reference="slurm:7"), "ada", HOUR / SECOND)
    assert [rig.job(1)[key] for key in ("name", "reference", "command")] == ["slurm:7", "slurm:7", []]
    assert rig.job(2)["name"].isprintable()
    assert [job.id for job in rig.read(lambda lab: job_views.live_jobs(lab.jobs, None, None, 10, False))] == [1, 2]
    assert rig.read(lambda lab: why(lab, lab.jobs.find(2)))["expected_start"]

    rig.end(1, status=1)
    hear(rig, first)
    assert jobs(rig) == [("slurm:7", "failed"), ("slurm:8", "running")]
    assert rig.read(lambda lab: why(lab, lab.jobs.find(1)))["advice"] == []
    with pytest.raises(Conflict, match="was not submitted to fairgpu: it is slurm:7"):
        rig.read(lambda lab: resubmitting.find_ended(lab.jobs, Caller("ada", admin=False), 1))


def test_a_job_that_is_gone_is_cancelled_unless_it_has_ended(rig):
    hear(rig, seen("done", 1), seen("runs", 1), seen("waits"))
    rig.executor.end((1, 1))
    hear(rig, seen("brief"), *(JobGone("ada", name) for name in ("done", "runs", "waits", "brief", "unknown")))
    assert [state for _, state in jobs(rig)] == ["succeeded", "stopping", "cancelled", "cancelled"]
    assert rig.executor.stopping == {(2, 1)}
    rig.end(2, status=143)
    assert rig.job(2)["state"] == "cancelled"


def test_the_executor_hears_why_a_job_is_refused_and_may_try_again(rig):
    reasons = []
    hear(rig, seen("big", 5, reasons.append), seen("unpaid", 1, reasons.append, budget="nobody"))
    assert jobs(rig) == [] and "GPU" in reasons[0] and "nobody" in reasons[1]
    hear(rig, seen("unpaid"))
    assert jobs(rig) == [("unpaid", "running")]


@pytest.mark.parametrize("fails", ["before", "after"])
def test_a_report_survives_a_failed_commit(rig, fails):
    rig.store.fails = fails
    hear(rig, seen("slurm:7"))
    rig.store.fails = None
    rig.wait(2 * SECOND)
    assert jobs(rig) == [("slurm:7", "running")]


def test_a_refusal_is_not_passed_on_if_its_step_fails(rig):
    reasons, tree = [], BudgetTree([Budget("other", 1)])
    rig.store.fails = "before"
    rig.controller.change(lambda lab: changes.change(lab.budgets, rig.admin, Apply(tree), ""), lambda *_: None)
    hear(rig, seen("slurm:7", refuse=reasons.append))
    rig.store.fails = None
    rig.wait(2 * SECOND)
    assert (jobs(rig), reasons) == ([("slurm:7", "running")], [])


def test_a_reference_that_is_not_text_does_not_stop_the_scheduler(rig):
    odd = seen("slurm:\udcff\0")
    hear(rig, odd, odd)
    assert jobs(rig) == [(odd.reference, "running")]


def test_a_job_that_succeeded_and_went_in_a_failed_step_has_still_succeeded(rig):
    hear(rig, seen("slurm:7"))
    rig.store.fails = "before"
    rig.executor.end((1, 1))
    hear(rig, JobGone("ada", "slurm:7"))
    rig.store.fails = None
    rig.wait(2 * SECOND)
    assert jobs(rig) == [("slurm:7", "succeeded")]
