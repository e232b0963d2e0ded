import itertools
import os
import re
import secrets
from dataclasses import replace

import pytest

from fairgpu.executors.base import AttemptId, Ended, NodeSeen, Prepared, Running
from fairgpu.executors.kubernetes import Settings, connect
from fairgpu.executors.local import LocalExecutor, this_machine
from tests.support.cluster import IMAGE, NAMESPACE
from tests.support.launches import make_launch
from tests.support.waiting import eventually


class Harness:
    """Plays the controller: makes launches, commits their handles, and remembers what the executor reported."""

    def __init__(self, make_executor, cwd=None, env=None):
        self._make_executor = make_executor
        self._cwd, self._env = cwd, env or {}
        self._jobs = itertools.count(1)
        self._launches = {}
        self.handles = {}
        self.commits = True  # a deposed leader cannot
        self.executor = None
        self.reopen()

    def reopen(self):
        if self.executor:
            self.executor.close()
        self.seen = []
        self.executor = self._make_executor()
        self.executor.open(self._hear)
        self.node = next(seen for seen in self.seen if isinstance(seen, NodeSeen))

    def _hear(self, seen):
        self.seen.append(seen)
        if isinstance(seen, Prepared) and self.commits:
            self.handles.setdefault(seen.id, seen.handles)
            self.repeat(self._launches[seen.id])

    def repeat(self, launch):
        self.executor.start(replace(launch, handles=self.handles.get(launch.id)))

    def stop(self, launch, reason="a test says so"):
        self.executor.stop(replace(launch, handles=self.handles.get(launch.id)), reason)

    def launch(self, script="", *, gpus=(0,), **changes):
        plain = {
            "id": AttemptId(next(self._jobs), 1),
            "command": ("sh", "-c", script),
            "slots": {self.node.name: gpus},
            "grace": 120,  # longer than any test waits, so that a test cannot pass by a kill it did not ask for
            "cwd": self._cwd,
            "inherited_env": {} if "env" in changes else self._env,
        }
        launch = make_launch(**plain | changes)
        self._launches[launch.id] = launch
        return launch

    def start(self, script="", **changes):
        launch = self.launch(script, **changes)
        self.executor.start(launch)
        return launch

    def ready(self, script="", **changes):
        """Start a job, and wait until it prints "ready"."""
        launch = self.start(script, **changes)
        self.printed(launch, "ready")
        return launch

    def reports(self, kind, launch):
        return [seen for seen in self.seen if isinstance(seen, kind) and seen.id == launch.id]

    def running(self, launch):
        return eventually(lambda: self.reports(Running, launch))[-1]

    def ended(self, launch):
        return eventually(lambda: self.reports(Ended, launch))[-1]

    def stopped(self, launch, reason="a test says so"):
        self.stop(launch, reason)
        return self.ended(launch)

    def log(self, launch, rank=0):
        parts, offset = [], 0
        while (chunk := self.executor.read_log(launch.id, rank, offset, 1 << 20)).data:
            parts.append(chunk.data)
            offset = chunk.next_offset
        return b"".join(parts).decode()

    def printed(self, launch, pattern, rank=0):
        return eventually(lambda: re.search(pattern, self.log(launch, rank)))

    def output(self, script="", **changes):
        launch = self.start(script, **changes)
        assert self.ended(launch).exit_code == 0, self.log(launch)
        return self.log(launch)

    def finish(self):
        for launch in self._launches.values():
            self.stopped(launch)
        self.executor.close()


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def work(tmp_path):
    """The folder from which local jobs are submitted."""
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def local(home, work):
    harness = Harness(lambda: LocalExecutor(home, this_machine(4)), str(work), {"PATH": os.environ["PATH"]})
    yield harness
    harness.finish()


@pytest.fixture
def make_pods(kubernetes, home):
    """Harnesses for the real cluster, under the server's own service account: make_pods(**settings)."""
    made = []

    def make(kubeconfig=kubernetes.kubeconfig, **changes):
        settings = replace(Settings(namespace=NAMESPACE, image=IMAGE), **changes)
        installation = secrets.token_hex(4)
        made.append(Harness(lambda: connect(home, installation, kubeconfig, settings)))
        return made[-1]

    yield make
    for harness in made:
        harness.executor.close()


@pytest.fixture
def pods(make_pods, tmp_path):
    """With checkpoints on storage that both nodes see."""
    shared = {"name": "checkpoints", "hostPath": {"path": str(tmp_path / "shared"), "type": "DirectoryOrCreate"}}
    return make_pods(pod_template={"spec": {"volumes": [shared]}})


@pytest.fixture(params=["local", pytest.param("pods", marks=pytest.mark.xdist_group("kubernetes"))])
def harness(request):
    """Every executor in turn. To add one, give it a fixture like `local` and name it here."""
    return request.getfixturevalue(request.param)
