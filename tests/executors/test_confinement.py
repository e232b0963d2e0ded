"""Confinement as far as it goes without systemd. tests/vm has the rest."""

import os
from dataclasses import replace

import pytest

from fairgpu.executors.local import confinement
from fairgpu.executors.local.confinement import Allocation, Confinement, Offer
from fairgpu.executors.local.supervision import inside_scope, records, systemd_scope

GIB = 1 << 30
MACHINE = Confinement(True, (3, 2, 1, 0, 7, 6, 5, 4), True, cpus=64, memory=1056 * GIB, tasks=4_000_000)
DEVICES = {f"/dev/nvidia{minor}": os.makedev(195, minor) for minor in range(8)}
DEVICES |= {"/dev/nvidiactl": os.makedev(195, 255), "/dev/nvidia-uvm": os.makedev(509, 0)}


def limits(gpus=(), fraction=1, cpus=0, memory=0, machine=MACHINE):
    return machine.limits(Allocation(7, 1, gpus, fraction, cpus, memory, grace=29.5))


@pytest.mark.parametrize(
    ("held", "memory", "weight"),
    [
        ({"gpus": (0, 1)}, 256 * GIB, 2500),
        ({"gpus": tuple(range(8))}, 1024 * GIB, 10_000),
        ({"gpus": (0,), "fraction": 0.5}, 64 * GIB, 625),
        ({"gpus": (0,), "fraction": 0.01}, 32 * GIB, 13),
        ({"gpus": (0,), "cpus": 32}, 128 * GIB, 5000),
        ({"cpus": 1}, 32 * GIB, 157),
        ({"cpus": 32}, 512 * GIB, 5000),
        ({"gpus": (0,), "memory": 500 * GIB}, 500 * GIB, 1250),
        ({"gpus": (0,), "memory": 1}, confinement.LEAST_MEMORY, 1250),
    ],
)
def test_limits_go_with_what_a_job_holds(held, memory, weight):
    found = limits(**held)
    assert (found.memory, found.cpu_weight, found.stop_seconds) == (memory, weight, 45)
    assert confinement.LEAST_TASKS <= found.tasks <= MACHINE.tasks // 2
    assert systemd_scope.Limits.decode(found.encode()) == found


def test_a_personal_server_limits_only_memory_that_was_asked_for():
    personal = replace(MACHINE, shared=False, filter_gpus=False)
    names = {setting[0] for setting in systemd_scope.properties(limits((0,), machine=personal), {})}
    assert names >= {"CPUWeight", "TasksMax"} and not names & {"MemoryMax", "MemorySwapMax", "DevicePolicy"}
    asked = systemd_scope.properties(limits((0,), memory=GIB, machine=personal), {})
    assert {("MemoryMax", "t", GIB), ("MemorySwapMax", "t", 0)} <= set(asked)


def test_devices_are_allowed_by_minor_number_and_only_other_gpus_are_left_out():
    allowed = next(
        setting for setting in systemd_scope.properties(limits((0, 4)), DEVICES) if setting[0] == "DeviceAllow"
    )
    assert set(allowed) & set(DEVICES) == {"/dev/nvidia3", "/dev/nvidia7", "/dev/nvidiactl"}
    assert {"char-136", "char-10", "char-231", "char-509", "block-*"} <= set(allowed) and "char-195" not in allowed


def test_gpus_are_confined_only_if_each_has_its_device(monkeypatch):
    monkeypatch.setattr(systemd_scope, "character_devices", lambda: DEVICES)
    for gpus, filtered in ((8, True), (9, False)):
        machine, offer = confinement.prepare(Offer(True, ("GPUs", "memory")), True, gpus)
        assert machine.filter_gpus == ("GPUs" in offer.confined) == filtered
    assert confinement.prepare(Offer(False, ()), True, 8)[0] is None


@pytest.fixture
def enter(monkeypatch):
    """enter(reachable, *complaints) asks a stand-in for systemd, after which those GPUs can be opened."""

    def enter(reachable, *complaints):
        asked, answers = [], iter([*complaints, ""])
        with monkeypatch.context() as patch:
            patch.setattr(systemd_scope.signal, "pthread_sigmask", lambda *_: None)
            patch.setattr(systemd_scope, "character_devices", lambda: DEVICES)
            patch.setattr(systemd_scope, "_start", lambda name, settings: asked.append(name) or next(answers))
            patch.setattr(systemd_scope, "cgroup", lambda: f"/fairgpu.slice/{asked[-1]}")
            patch.setattr(os, "access", lambda path, _: int(path[-1]) in reachable)
            return systemd_scope.enter(limits((0, 1)))

    return enter


def test_gpus_count_as_hidden_only_when_the_kernel_hides_them(enter):
    assert enter({2, 3}) is True
    assert enter({2, 3}, "Cannot set property OOMPolicy, or unknown property.") is True
    assert enter(range(8)) is False
    for arguments in (({1, 2, 3},), ({3},), ({2, 3}, "Connection timed out")):
        with pytest.raises(OSError, match=systemd_scope.FAILED):
            enter(*arguments)


@pytest.mark.parametrize(("hidden", "given", "seen"), [(True, b"5,6", b"0,1"), (True, b"", b""), (False, b"5", b"5")])
def test_only_hidden_gpus_are_renumbered(monkeypatch, hidden, given, seen):
    monkeypatch.setattr(inside_scope, "_hides_gpus", hidden)
    assert inside_scope.environment({b"CUDA_VISIBLE_DEVICES": given}) == {b"CUDA_VISIBLE_DEVICES": seen}


@pytest.mark.parametrize(
    ("events", "code", "noticed", "entered", "recorded", "words"),
    [
        ("oom 1\noom_kill 1", 0, False, False, "137", "limit of 2.0 GiB. Ask for more with --memory"),
        ("oom 1\noom_kill 2", 1, False, False, "1", "2 of its processes"),
        ("oom 1\noom_kill 1", 0, True, False, "0", "Out of memory"),
        ("oom 1\noom_kill 1", 0, False, True, "0", "Out of memory"),
        ("oom 0\noom_kill 1", 137, False, False, "137", "the machine had none left"),
        ("max 9\noom 0\noom_kill 0", 0, False, False, "0", ""),
    ],
)
def test_an_out_of_memory_kill_is_named(monkeypatch, events, code, noticed, entered, recorded, words):
    files = {"memory.events": events, "memory.max": str(2 * GIB), "memory.peak": "12345"}
    monkeypatch.setattr(inside_scope, "_read", files.get)
    record, line = inside_scope.with_memory(records.exit_record(code, noticed, "", records.stamp()), entered)
    assert (record["code"], record["peak_memory"], record["message"]) == (recorded, "12345", line)
    assert words in line and bool(words) == bool(line)
