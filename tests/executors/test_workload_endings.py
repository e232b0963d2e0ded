"""How the end of a workload's attempt is read from its pods."""

import pytest

from fairgpu.core.model import State
from fairgpu.executors.base import AttemptId
from fairgpu.executors.kubernetes.pods import read_pod
from fairgpu.executors.kubernetes.workloads.ending import ending
from fairgpu.executors.kubernetes.workloads.model import STOPPED, Member, Workload
from fairgpu.executors.kubernetes.workloads.needs import read_needs
from fairgpu.executors.kubernetes.workloads.seat import Seat

DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
OURS = DELETED | {"annotations": {STOPPED: "preempted"}}


def member(code=None, metadata=()):
    state = {"running": {}} if code is None else {"terminated": {"exitCode": code}}
    raw = {
        "metadata": {"name": "p", "namespace": "n", "uid": "u", "resourceVersion": "1", **dict(metadata)},
        "spec": {"nodeName": "node", "containers": [{"name": "main"}]},
        "status": {
            "phase": {None: "Running", 0: "Succeeded"}.get(code, "Failed"),
            "containerStatuses": [{"name": "main", "state": state}],
        },
    }
    return Member(read_pod(raw, "test", "jobs"), raw, read_needs(raw))


@pytest.mark.parametrize(
    ("versions", "requeue", "fate", "asked", "expected"),
    [
        pytest.param([(None, DELETED), (0, DELETED)], True, None, False, ("requeued", "queued", False), id="suspended"),
        pytest.param([(0,), (0, DELETED)], True, None, False, ("completed", "queued", False), id="cleaned up"),
        pytest.param([(3,), (3, DELETED)], True, None, False, ("failed", "queued", False), id="failed and replaced"),
        pytest.param([(0,)], True, State.SUCCEEDED, True, ("completed", "succeeded", False), id="done before the stop"),
        pytest.param([(0, OURS)], True, None, True, ("requeued", "queued", True), id="exits 0 at the stop"),
        pytest.param([(0, OURS)], False, State.CANCELLED, True, ("requeued", "preempted", True), id="bare"),
        pytest.param([], False, State.CANCELLED, True, ("lost", "preempted", True), id="stopped by an earlier server"),
        pytest.param([], False, State.CANCELLED, False, ("cancelled", "cancelled", False), id="deleted unseen"),
    ],
)
def test_an_end_is_read_from_what_happened_to_the_pod_first(versions, requeue, fate, asked, expected):
    seats = [Seat(member(*version)) for version in versions[:1]]
    for version in versions[1:]:
        seats[0].see(member(*version))
    end = ending(AttemptId(1, 1), seats, Workload("n", "job", "p", "u", requeue=requeue, fate=fate), None, asked)
    assert (end.outcome, end.fate, end.noticed) == expected
