"""What a cluster's executor reports, beyond what one machine does."""

from dataclasses import replace

import pytest

from fairgpu.api.bodies import JobBody
from fairgpu.controller import inventory, jobs, nodes
from fairgpu.errors import BadInput
from fairgpu.executors.base import AttemptId, Ended, NodeGone, NodeSeen, Paused, Prepared, Running, Stalled
from fairgpu.reports import report
from fairgpu.spec import JobSpec, Payload
from fairgpu.state.clock import iso
from fairgpu.units import HOUR, SECOND

FIRST = AttemptId(1, 1)


def node(name, gpus=4, **more):
    return NodeSeen(name, "default", tuple(f"{name}/{i}" for i in range(gpus)), 8, 1 << 30, **more)


class FakeCluster:
    """It records its instructions, and reports only what the test tells it to."""

    engine = None
    inherits_env = False

    def __init__(self):
        self.first_words = [node("n0"), node("n1")]
        self.starts, self.stops = [], []

    @property
    def calls(self):
        return len(self.starts) + len(self.stops)

    def open(self, report):
        self.report = report
        for observation in self.first_words:
            report(observation)

    def check(self, spec):
        if spec.payload.signal != "TERM":
            raise BadInput("pods are stopped with TERM")

    def start(self, launch):
        self.starts.append(launch)

    def stop(self, launch, reason):
        self.stops.append(launch)

    def forget(self, attempt):
        pass


@pytest.fixture
def rig(rig):
    def hear(*observations):
        for observation in observations:
            rig.executor.report(observation)
        rig.settle()

    rig.executor, rig.hear = FakeCluster(), hear
    rig.restart()
    return rig


def cancel(rig, job):
    rig.do(lambda lab: jobs.cancel(lab.jobs, rig.admin, job))


def handles(rig):
    return [launch.handles for launch in rig.executor.starts]


# Starting in two steps


def test_the_first_committed_handles_win_also_after_a_restart(rig):
    rig.submit()
    rig.hear(Prepared(FIRST, ("a",)), Prepared(FIRST, ("b",)))
    rig.hear(Prepared(FIRST, ("c",)))
    assert handles(rig) == [None, ("a",)]
    rig.restart()
    rig.hear(Prepared(FIRST, ("d",)))
    assert handles(rig) == [None, ("a",), ("a",)]


@pytest.mark.parametrize(("fails", "repeated"), [("before", None), ("after", ("a",))])
def test_handles_reach_the_executor_only_if_their_commit_happened(rig, fails, repeated):
    rig.submit()
    rig.store.fails = fails
    rig.hear(Prepared(FIRST, ("a",)))
    assert handles(rig) == [None]
    rig.store.fails = None
    rig.wait(SECOND)
    assert handles(rig) == [None, repeated]


@pytest.mark.parametrize("same_step", [False, True])
def test_an_attempt_that_is_stopping_is_never_started(rig, same_step):
    job = rig.submit()
    if same_step:
        rig.executor.report(Prepared(FIRST, ("a",)))
    cancel(rig, job)
    rig.hear(Prepared(FIRST, ("a",)))
    assert len(rig.executor.stops) == 1
    rig.restart()
    assert handles(rig) == [None]


def test_the_next_attempt_has_handles_of_its_own(rig):
    rig.submit()
    rig.hear(Prepared(FIRST, ("a",)), Ended(FIRST, None))
    rig.hear(Prepared(FIRST, ("late",)), Prepared(AttemptId(1, 2), ("b",)))
    assert [(s.id.number, s.handles) for s in rig.executor.starts] == [(1, None), (2, None), (2, ("b",))]


def test_a_stall_is_the_reason_while_the_job_starts_or_stops(rig):
    job = rig.submit()
    rig.hear(Stalled(FIRST, "pulling\x1b the image"))
    assert (rig.job(job)["state"], rig.job(job)["reason"]) == ("starting", "pulling  the image")
    rig.hear(Running(FIRST))
    assert rig.job(job)["reason"] is None
    cancel(rig, job)
    rig.hear(Stalled(FIRST, "n0 does not answer"), Running(FIRST))
    assert rig.job(job)["reason"] == "cancelled; n0 does not answer"
    rig.hear(Stalled(FIRST, None))
    assert rig.job(job)["reason"] == "cancelled"


def test_job_options_reach_the_executor_and_the_inherited_environment_is_not_stored(rig):
    new = JobSpec.of(
        ("train",), budget="a", env={"LR": "1"}, inherited_env={"KEY": "hunter2"}, image="torch:2", secrets=("hf",)
    )
    job = rig.do(
        lambda lab: jobs.submit(lab.jobs, lab.tokens, rig.admin, jobs.fit_to(rig.executor, "admin", new), None)
    )
    rig.restart()
    first, repeated = rig.executor.starts
    assert first == repeated
    assert first.payload == Payload(("train",), env={"LR": "1"}, image="torch:2", secrets=("hf",))
    assert rig.job(job)["image"] == "torch:2"
    assert not any(b"hunter2" in file.read_bytes() for file in rig.path.parent.iterdir())


def test_the_executor_checks_a_signal_by_its_plain_name(rig):
    assert jobs.fit_to(rig.executor, "admin", JobBody(command=["train"], signal="sigterm").over(JobSpec()))
    with pytest.raises(BadInput, match="stopped with TERM"):
        jobs.fit_to(rig.executor, "admin", JobBody(command=["train"], signal="usr1").over(JobSpec()))


# Nodes


def names(rig):
    return rig.read(lambda lab: sorted(lab.nodes))


def status(rig, name="n0"):
    shown = rig.node(name)
    return shown["state"], shown["reason"]


def drain(rig, name="n0"):
    rig.do(lambda lab: nodes.drain(lab.nodes, rig.admin, name, "fans", force=False))


def run(rig, *arguments, **options):
    job = rig.submit(*arguments, **options)
    rig.hear(Running(AttemptId(job, 1)))
    return job


def test_a_cordoned_node_keeps_its_jobs_and_takes_no_more(rig):
    old = run(rig, min_runtime=0)
    rig.hear(node("n0", cordon="tainted"))
    assert status(rig) == ("cordoned", "tainted")
    assert rig.job(old)["state"] == "running"
    assert rig.job(rig.submit())["attempts"][0]["slots"][0]["node"] == "n1"
    rig.hear(node("n0"))
    assert status(rig) == ("ready", None)


@pytest.mark.parametrize("news", [node("n0", gpus=0, down="not ready"), NodeGone("n0")])
def test_a_gang_on_a_dead_node_is_stopped_and_holds_its_gpus_until_it_has_ended(rig, news):
    gang = run(rig, 4, nodes=2)
    rig.hear(news)
    assert status(rig) == ("down", "it has gone" if news == NodeGone("n0") else "not ready")
    assert (rig.job(gang)["reason"], rig.node("n1")["free_gpus"]) == ("its node failed", 0)
    rig.hear(Ended(FIRST, None))
    assert (rig.job(gang)["state"], rig.job(gang)["attempts"][0]["outcome"]) == ("queued", "lost")
    assert ("n0" in names(rig)) == (news != NodeGone("n0"))


def test_a_drain_outlasts_a_cordon_a_death_and_an_absence(rig):
    drain(rig)
    rig.hear(node("n0", cordon="tainted"))
    assert status(rig) == ("drained", "tainted; fans")
    rig.hear(node("n0", down="not ready"))
    assert status(rig) == ("down", "not ready; fans")
    rig.hear(NodeGone("n0"))
    rig.executor.first_words = [node("n1")]
    rig.restart()
    assert names(rig) == ["n1"]
    rig.hear(node("n0"))
    assert status(rig) == ("drained", "fans")
    rig.do(lambda lab: nodes.resume(lab.nodes, lab.repairs, rig.admin, "n0"))
    rig.hear(NodeGone("n0"))
    rig.hear(node("n0"))
    assert status(rig) == ("ready", None)


def test_what_others_take_is_not_scheduled_or_stored_and_outlasts_a_reload(rig):
    commits = rig.store.counters().commits
    rig.hear(node("n0", taken=(3, 0.5, 1), zone="east"), node("n1", taken=(1, 0, 0)))
    assert rig.store.counters().commits == commits
    shown = rig.node("n0")
    assert (shown["gpus"], shown["free_gpus"], shown["taken_gpus"], shown["zone"]) == (4, 1, 3, "east")
    rig.store.fails = "after"
    job = rig.submit(4)
    rig.store.fails = None
    assert "outside fairgpu" in rig.job(job)["reason"]
    rig.hear(node("n1"))
    assert rig.job(job)["attempts"][0]["slots"] == [{"node": "n1", "gpus": [0, 1, 2, 3]}]


def test_news_of_one_node_touches_no_other(rig, monkeypatch):
    rig.hear(*(node(f"n{i}") for i in range(50)))
    touched, settle = [], inventory._settle
    monkeypatch.setattr(inventory, "_settle", lambda *args: touched.append(args[2]) or settle(*args))
    rig.hear(node("n7", cordon="tainted"))
    drain(rig, "n9")
    assert touched == ["n7", "n9"]


# Pauses


def test_a_pause_holds_back_starts_displacements_and_drains_but_not_cancels_or_ends(rig):
    drained, cancelled, displaced = (run(rig, gpus, budget="b", min_runtime=0) for gpus in (3, 1, 4))
    rig.hear(Paused("the API server is away"))
    drain(rig)
    funded = rig.submit(4)
    cancel(rig, cancelled)
    rig.hear(Ended(AttemptId(cancelled, 1), 143, noticed=True))
    rig.wait(HOUR)
    states = [rig.job(job)["state"] for job in (drained, cancelled, displaced, funded)]
    assert states == ["running", "cancelled", "running", "queued"]
    assert rig.job(funded)["reason"] == rig.node("n1")["reason"] == "scheduling is paused: the API server is away"
    assert rig.job(funded)["expected_start"] is None
    assert rig.controller.lab.scheduler.wake_at() is None
    rig.hear(Paused(None))
    assert [rig.job(job)["reason"] for job in (drained, displaced)] == ["its node was drained", "preempted for job 4"]


@pytest.mark.parametrize("returns", [True, False])
@pytest.mark.parametrize("words", [[], [node("n0", down="not ready"), node("n1", down="not ready")]])
def test_nodes_that_vanish_during_a_pause_cost_no_job_and_no_reservation(rig, words, returns):
    running, reserved = run(rig, 4, budget="b", min_runtime=8 * HOUR), rig.submit(4, nodes=2)
    rig.executor.first_words = [*words, Paused("most nodes vanished")]
    rig.restart()
    rig.restart()
    assert (rig.job(running)["state"], rig.node("n1")["reserved_for"]) == ("running", reserved)
    rig.hear(*([node("n0"), node("n1")] if returns else []), Paused(None))
    assert rig.job(running)["state"] == ("running" if returns else "stopping")


@pytest.mark.parametrize("min_runtime", [0, HOUR], ids=["spare", "funded"])
@pytest.mark.parametrize(
    ("news", "seconds"),
    [(Running(FIRST, 10, just_launched=True), 10), (Ended(FIRST, 126, launched=False), 0), (Running(FIRST, 10), 50)],
    ids=["launched late", "never launched", "pulled its image"],
)
def test_the_wait_for_a_launch_is_not_charged(rig, min_runtime, news, seconds):
    def charged():
        scheduler = rig.controller.lab.scheduler
        ledger = scheduler.pools["default"].ledger
        return sum(account.used.total(scheduler.now) for account in (ledger.funded, ledger.spare)) / 100 / SECOND

    rig.submit(1, min_runtime=min_runtime)
    rig.clock.time += 50 * SECOND
    rig.hear(news)
    assert charged() == seconds
    rig.restart()
    rig.settle()
    assert charged() == seconds


def test_a_run_is_dated_rightly_however_long_its_news_waits_for_a_step(rig):
    job = rig.submit(1)
    rig.clock.time += 50 * SECOND
    start = rig.clock.time - 10 * SECOND
    for news, wait in (Running(FIRST, 10, just_launched=True), 3), (Ended(FIRST, 0), 7):
        rig.executor.report(news)
        rig.wait(wait * SECOND)
    (attempt,) = rig.job(job)["attempts"]
    assert (attempt["start"], attempt["end"]) == (iso(start), iso(start + 13 * SECOND))


# Pods that bypass us, and pools that change their names


def test_gpus_of_pods_that_bypass_us_are_reported_and_are_neither_available_nor_owed(rig):
    def held(**more):
        return node("n0", taken=(3, 0, 0), bypassing=(("ml", 1), ("web", 2)), **more)

    start = rig.clock.time
    rig.executor.first_words = [held(), node("n1")]
    rig.store.fails = "before"
    rig.hear(held())
    rig.store.fails = None
    rig.wait(SECOND)
    for _ in range(2):
        rig.submit(gpus=4, min_runtime=HOUR)
    rig.wait(HOUR)
    rig.restart()
    assert rig.node("n0")["taken_gpus_by_namespace"] == {"ml": 1, "web": 2}
    rig.hear(held(cordon="it is cordoned"))
    rig.wait(HOUR)
    rig.hear(NodeGone("n0"))
    rig.wait(HOUR)
    figures = report(rig.store, rig.policy, start, rig.clock.time, None, None, None)
    assert figures["taken_gpu_hours_by_namespace"] == pytest.approx({"ml": 2, "web": 4}, abs=0.01)
    sums = figures["available_gpu_hours"], figures["availability"], figures["budgets"]["a"]["owed"]
    assert sums == pytest.approx((13, 13 / 14, 7), abs=0.01)
    assert report(rig.store, rig.policy, start + 3 * HOUR, rig.clock.time, None, None, None)["occupancy"] == 1


def test_unhealthy_gpus_are_out_of_service_once_no_job_holds_them(rig):
    rig.hear(node("n1", cordon="it is cordoned"))  # The last node in service is not drained for a repair.
    start = rig.clock.time
    rig.submit(gpus=3, min_runtime=HOUR)
    rig.hear(Running(FIRST), node("n0", taken=(2, 0, 0), unhealthy_gpus=2))
    rig.wait(HOUR)
    rig.hear(Ended(FIRST, 0))
    rig.wait(HOUR)
    assert rig.node("n0")["state"] == "ready"
    assert rig.node("n0")["taken_gpus_by_namespace"] == {}
    figures = report(rig.store, rig.policy, start, rig.clock.time, None, None, None)
    assert (figures["available_gpu_hours"], figures["availability"]) == pytest.approx((5, 5 / 16), abs=0.01)
    assert figures["taken_gpu_hours_by_namespace"] == {}


def test_jobs_follow_their_nodes_out_of_a_pool_that_is_split(rig):
    rig.hear(node("n1", gpus=8))
    running, other, large, small = (rig.submit(gpus=gpus, min_runtime=HOUR) for gpus in (8, 4, 8, 1))
    rig.executor.first_words = [replace(node("n0"), pool="l4"), replace(node("n1", gpus=8), pool="h100")]
    rig.restart()
    rig.hear(Ended(AttemptId(running, 1), 0))
    rig.hear(Ended(AttemptId(other, 1), None))
    rig.restart()
    requests = [rig.controller.lab.scheduler.jobs[job].request for job in (other, large, small)]
    assert all("default" not in (request.pool, *request.pools) for request in requests)
    assert (requests[1].pool, requests[1].pools) == ("h100", ())
    assert any(launch.id.job in (other, large, small) for launch in rig.executor.starts[2:])


def test_jobs_wait_for_a_pool_whose_nodes_went_away(rig):
    rig.hear(replace(node("n0"), pool="other"))
    rig.submit(gpus=4, pool="default")
    job = rig.submit(gpus=4, pool="default")
    rig.hear(NodeGone("n1"))
    rig.hear(Ended(FIRST, None))
    assert (rig.job(job)["state"], rig.job(job)["pool"]) == ("queued", "default")


def test_a_node_whose_gpus_become_shared_is_not_sick_and_attracts_no_job(rig):
    rig.hear(replace(node("n0", gpus=0, cordon="MPS"), pool="a-shared"), replace(node("n1", gpus=2), pool="halves"))
    rig.wait(HOUR)
    assert [rig.node(name)["repair"] for name in ("n0", "n1")] == [None, None]
    assert rig.job(rig.submit(gpus=0, timeout=HOUR))["pool"] == "halves"
