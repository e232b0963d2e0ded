"""A job's choice of nodes is stored and shown."""

from fairgpu.controller.jobs.why import why
from fairgpu.executors.base import NodeSeen
from fairgpu.units import HOUR


def test_constraints_and_their_reservation_survive_a_restart(rig):
    rig.executor.nodes += [NodeSeen(f"gpu0{number}", "default", (f"U{number}",), 8, 1 << 30) for number in (1, 2)]
    rig.restart()
    within = frozenset(f"gpu{number:02}" for number in range(1, 1001))
    rig.submit(including=frozenset(["gpu02"]), min_runtime=4 * HOUR)
    rig.submit(budget="b", nodes=2, within=within, including=frozenset(["gpu01"]))
    rig.submit(hold=True)
    promised = rig.job(2)["expected_start"]
    rig.restart()
    assert promised["firm"] and rig.job(2)["expected_start"] == promised
    assert (rig.job(2)["within"], rig.job(2)["including"]) == ("gpu[01-1000]", "gpu01")
    assert rig.read(lambda lab: lab.jobs.record(2).job.request.within) == within
    assert not rig.job(3).keys() & {"within", "including"}
    assert "Its constraints leave it gpu01, gpu02." in rig.read(lambda lab: why(lab, lab.jobs.find(2)))["details"]
    rig.wait(4 * HOUR)
    rig.end(1, status=143)
    assert set(rig.executor.started[2, 1][0].slots) == {"gpu01", "gpu02"}
