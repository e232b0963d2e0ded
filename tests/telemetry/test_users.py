"""What counts as an outsider or a stray, from readings that name real processes."""

import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from fairgpu.executors.base import AttemptId, NodeSeen
from fairgpu.executors.local import state_folder
from fairgpu.executors.local.supervision import records
from fairgpu.telemetry import processes
from fairgpu.telemetry.gpu_users import Users
from fairgpu.telemetry.readings import Holders, Listed, Rank, Reading

M, G = 1 << 20, 1 << 30
JOB, NOBODY = AttemptId(1, 1), 2**22 + 1
NODE = NodeSeen("n", "default", ("GPU-0", "GPU-1"), 1, G)
RANKS = [Rank(JOB, 0, "n", (1,))]


@pytest.fixture
def start(tmp_path):
    def start(name="python", **env):
        (program := tmp_path / name).symlink_to(shutil.which("sleep"))
        process = stack.enter_context(subprocess.Popen([program, "600"], env=env))
        stack.callback(process.kill)
        return process.pid

    with ExitStack() as stack:
        yield start


@pytest.fixture
def look(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "sees_host_pids", lambda: True)

    def look(*listed, known=True, **signals):
        reading = Reading("n", "GPU-0", 0, None, signals, listed if known else None)
        return look.users.review([reading], Holders({"n": NODE.gpus}, RANKS, None), RANKS)

    look.users = Users(NODE, tmp_path, G)
    return look


def supervise(home, started=None):
    """This process poses as the job's supervisor."""
    (folder := state_folder.attempt_folder(home, JOB)).mkdir(parents=True, exist_ok=True)
    claim = {"session": str(os.getpid()), "started": started or records.stamp()}
    (folder / records.CLAIM).write_bytes(records.encode(claim))


@pytest.mark.parametrize(
    ("name", "memory", "draws", "outsider"),
    [
        ("python", 300 * M, False, True),
        ("python", None, False, True),
        ("python", 0, False, True),
        ("nvtop", 2 * M, False, False),
        ("firefox", 300 * M, True, False),
        ("blender", 9 * G, True, True),
        ("Xorg", 2 * G, True, False),
        ("nvidia-cuda-mps-server", 30 * M, False, False),
        ("nvidia-persistenced", M, False, False),
        ("nv-hostengine", 500 * M, False, False),
        ("nv-hostengine", 30 * G, False, True),
    ],
)
def test_displays_and_services_with_a_little_memory_are_no_outsiders(look, start, name, memory, draws, outsider):
    use = look(Listed(start(name), memory, draws), busy=0.3, memory_used=memory or 0)
    assert (bool(use.outsiders), use.strays) == (outsider, [])


@pytest.mark.parametrize("known", [True, False])
def test_activity_or_memory_alone_shows_an_outsider_and_no_reading_changes_nothing(look, known):
    assert look(known=known, busy=0.03, memory_used=500 * M).outsiders == {}
    assert look(known=known, busy=0.5).outsiders == look(known=known, memory_used=2 * G).outsiders == {0: ()}
    assert look(known=False).outsiders == {0: ()}
    assert look(known=known, busy=0).outsiders == {}
    assert look(Listed(NOBODY, 400 * M, False)).outsiders == {0: ()}


def test_activity_on_a_gpu_with_empty_memory_is_nobodys(look):
    assert look(busy=1, memory_used=M).outsiders == {}
    assert look(busy=1, memory_used=400 * M).outsiders == {0: ()}


@pytest.mark.parametrize(
    ("name", "memory", "draws"),
    [
        ("python", 0, False),
        ("python", 6 * M, False),
        ("python", 200 * M, True),
        ("nvidia-cuda-mps-server", 9 * G, False),
        ("Xorg", 9 * G, True),
    ],
)
def test_a_job_that_only_touches_a_gpu_or_started_a_service_is_no_stray(look, start, tmp_path, name, memory, draws):
    supervise(tmp_path)
    listed = Listed(start(name), memory, draws)
    assert look(listed).strays == look(listed).strays == []


def test_a_stray_must_be_listed_twice(look, start, tmp_path):
    supervise(tmp_path)
    listed = Listed(start(), G, False)
    assert look(listed).strays == []
    assert [stray[:3] for stray in look(listed).strays] == [(JOB, 0, listed.pid)]


@pytest.mark.parametrize("started", [f"{records.BOOT} 0 0", "another-boot 1e9 0"])
def test_a_process_that_only_has_a_supervisors_pid_is_not_one(look, start, tmp_path, started):
    supervise(tmp_path, started)
    listed = Listed(start(), G, False)
    assert look(listed).strays == look(listed).strays == []


def test_a_process_that_came_after_its_pid_was_listed_is_not_the_one_listed(look, start, tmp_path, monkeypatch):
    supervise(tmp_path)
    listed = Listed(start(), G, False)
    with monkeypatch.context() as earlier:
        earlier.setattr(processes, "trace", lambda *_: None)
        look(listed)
    assert look(listed).strays == look(listed).strays == []


def test_in_a_container_a_pid_alone_stops_no_job(look, start, tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "sees_host_pids", lambda: False)
    look.users = Users(NODE, tmp_path, G)
    supervise(tmp_path)
    pids = [start("namesake", CUDA_VISIBLE_DEVICES="1"), start("pinned", CUDA_VISIBLE_DEVICES="0,1")]
    listed = [Listed(pid, G, False) for pid in pids]
    look(*listed)
    assert [stray.pid for stray in look(*listed).strays] == pids[1:]
