"""The repair loop, with real commands and a clock that is moved by hand."""

import pytest

from fairgpu.cli.commands.node import _status
from fairgpu.controller.webhooks.sender import Sender
from fairgpu.errors import BadInput
from fairgpu.executors.base import NodeGone, Paused
from fairgpu.health.faults import Fault
from fairgpu.health.repairs import repairs_since
from fairgpu.units import DAY, HOUR, MINUTE, SECOND


def xid(node="n0", fatal=False):
    return Fault(node, "xid", "XID 64", fatal)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_sick_node_drains_at_the_contracts_end_and_is_repaired_once(ward, restarts):
    rig = ward(checks=True)

    def reach(state):
        rig.until(lambda: rig.state() == state)
        if restarts:
            rig.restart()

    job = rig.submit(min_runtime=HOUR)
    rig.touch("n0.sick", "hold")
    reach("draining")
    assert rig.node("n0")["reason"] == "check disk exited with status 3: disk full"
    assert rig.node("n0")["empty_by"] == rig.job(job)["attempts"][0]["protected_until"]
    rig.wait(HOUR - 1)
    assert rig.job(job)["state"] == "running"
    rig.wait(1)
    assert (rig.job(job)["state"], rig.runs()) == ("stopping", [])
    reach("draining")
    rig.end(job)
    rig.until(rig.runs)
    reach("repairing")
    with pytest.raises(BadInput, match="being repaired"):
        rig.resume("n0")
    rig.see("n0", down="it is rebooting")
    rig.remove("hold")
    reach("checking")
    rig.see("n0")
    reach("ready")
    assert rig.runs() == ["n0: check disk exited with status 3: disk full"]
    assert [attempt["outcome"] for attempt in rig.job(job)["attempts"]] == ["drained", "running"]
    (repair,) = repairs_since(rig.store, 0)
    assert (repair.emptied - repair.drained, repair.needed_person) == (HOUR, False)
    assert not list((rig.folder / "home").iterdir())


@pytest.mark.parametrize("fails", ["before", "after"])
def test_a_fault_outlasts_a_failed_commit_and_nothing_runs_before_one(ward, fails):
    rig = ward()
    rig.store.fails = fails
    rig.report(xid())
    assert rig.runs() == []
    rig.store.fails = None
    rig.until(lambda: rig.steps() == ["repaired"])
    assert len(rig.runs()) == 1


def test_a_server_elsewhere_waits_out_a_repair_that_it_cannot_see(ward):
    rig = ward()
    rig.touch("hold")
    rig.report(xid())
    rig.until(rig.runs)
    rig.home = "standby"
    rig.restart()
    rig.wait(30 * MINUTE - 1)
    assert rig.state() == "repairing"
    rig.wait(1)
    rig.until(lambda: rig.state() == "ready")
    assert len(rig.runs()) == 1


def test_a_repair_that_keeps_failing_goes_to_a_person_once(ward, hook):
    rig = ward(checks=True)
    rig.touch("n0.sick", "incurable")
    rig.until(lambda: any(repair.told for repair in repairs_since(rig.store, 0)))
    rig.restart()
    rig.wait(2 * DAY)
    assert (rig.state(), len(rig.runs())) == ("broken", 2)
    rig.remove("n0.sick")
    rig.resume("n0")
    assert (rig.state(), rig.steps()) == ("ready", ["resumed"])
    (message,) = hook.messages
    assert message["node"] == "n0"
    assert "After 2 repairs, check disk exited with status 3" in message["text"]


def test_a_call_for_a_person_that_a_restart_cut_off_is_made_again(ward, hook):
    rig = ward(repair=False)
    rig.controller.webhooks.server = Sender(hook.url, pauses=(600,))  # The restart must come before a second try.
    hook.refusals.append(503)
    rig.report(xid())
    rig.until(lambda: not hook.refusals)
    rig.restart()
    rig.until(lambda: repairs_since(rig.store, 0)[0].told)
    (message,) = hook.messages
    assert "there is no health.repair command" in message["text"]


def test_a_node_that_keeps_needing_repairs_goes_to_a_person(ward):
    rig = ward()
    for later in (DAY, 0, 0, 0):
        rig.report(xid())
        rig.until(lambda: rig.state() == "ready")
        rig.wait(later)
    rig.restart()
    rig.report(xid())
    assert (rig.state(), len(rig.runs())) == ("broken", 4)


@pytest.mark.parametrize(("nodes", "limit", "out"), [(5, "", 1), (4, "max_out: 50%", 2), (2, "max_out: 9", 1)])
def test_a_check_that_fails_everywhere_does_not_empty_the_cluster(ward, hook, nodes, limit, out):
    rig = ward(nodes, checks=True, repair=False, more=limit)
    rig.touch(*(f"{name}.sick" for name in rig.names))
    rig.until(lambda: len(rig.steps()) == nodes and len(hook.messages) == out)
    assert sorted(map(rig.state, rig.names)) == ["broken"] * out + ["ready"] * (nodes - out)
    assert rig.job(rig.submit())["state"] == "running"
    for name in rig.names:
        rig.remove(f"{name}.sick")
    rig.until(lambda: rig.steps().count("cleared") == nodes - out)


def test_past_the_limit_nodes_take_turns_and_broken_gpus_get_no_work_meanwhile(ward):
    rig = ward(3)
    rig.touch("hold")
    for fault in (xid("n0"), xid("n1"), xid("n2", fatal=True)):
        rig.report(fault)
    assert list(map(rig.state, rig.names)) == ["repairing", "ready", "cordoned"]
    rig.remove("hold")
    rig.until(lambda: rig.steps() == ["repaired"] * 3)
    assert [run[:2] for run in rig.runs()] == ["n0", "n2", "n1"]


def test_a_persons_drain_outlasts_a_repair_and_no_other_begins_under_it(ward):
    rig = ward()
    rig.touch("hold")
    rig.report(xid())
    rig.drain("n0")
    rig.remove("hold")
    rig.until(lambda: rig.steps() == ["repaired"])
    assert (rig.state(), rig.node("n0")["reason"]) == ("drained", "new driver")
    rig.report(xid())
    assert rig.steps() == ["repaired", "waiting"]
    rig.resume("n0")
    assert (rig.state(), len(rig.runs())) == ("ready", 1)


def test_a_repair_that_a_persons_drain_holds_back_is_not_promised(ward):
    rig = ward()
    job = rig.submit()
    rig.report(Fault("n0", "memory", "GPU 1 holds memory"))
    assert "to be repaired once empty" in _status(rig.node("n0"))
    rig.drain("n0")
    rig.end(job)
    assert (rig.runs(), _status(rig.node("n0")).rpartition("; ")[2]) == ([], "its repair is held back")


def test_no_repair_begins_during_a_pause_and_one_ends_with_its_node(ward):
    rig = ward(2)
    rig.executor.report(Paused("the cluster cannot be reached"))
    rig.report(xid())
    rig.wait(SECOND)
    assert rig.steps() == ["waiting"]
    rig.executor.report(NodeGone("n0"))
    rig.executor.report(Paused(None))
    rig.settle()
    assert (rig.steps(), rig.runs()) == (["removed"], [])
