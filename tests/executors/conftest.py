import itertools
import os
import re
import secrets
import time
from contextlib import closing
from dataclasses import replace

import pytest

from fairgpu.executors.base import AttemptId, Ended, JobSeen, NodeSeen, Prepared, Running
from fairgpu.executors.kubernetes import Settings, connect
from fairgpu.executors.local import LocalExecutor, this_machine
from fairgpu.executors.slurm.executor import SlurmExecutor
from fairgpu.spec import JobSpec, Origin, Resources
from tests.support.cluster import IMAGE, NAMESPACE
from tests.support.launches import make_launch
from tests.support.slurm import SlurmCluster
from tests.support.waiting import eventually


class Harness:
    """Plays the controller: makes launches, commits their handles, and remembers what the executor reported."""

    resolution = 0  # The executor's times may be off by so many seconds.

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
        self.seen, self._heard = [], {}
        self.executor = self._make_executor()
        self.executor.open(self._hear)
        self.node = next(seen for seen in self.seen if isinstance(seen, NodeSeen))

    def _hear(self, seen):
        self._heard[id(seen)] = time.monotonic()
        self.seen.append(seen)
        if isinstance(seen, Prepared) and self.commits:
            self.handles.setdefault(seen.id, seen.handles)
            self.repeat(self._launches[seen.id])

    def id_of(self, launch):
        """The id by which people know the job."""
        return str(launch.id.job)

    def repeat(self, launch):
        self.executor.start(replace(launch, handles=self.handles.get(launch.id)))

    def stop(self, launch, reason="a test says so"):
        self.executor.stop(replace(launch, handles=self.handles.get(launch.id)), reason)

    def launch(self, script="", /, *, gpus=(0,), **changes):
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

    def start(self, script="", /, **changes):
        launch = self.launch(script, **changes)
        self.executor.start(launch)
        return launch

    def ready(self, script="", /, **changes):
        """Start a job, and wait until it prints "ready"."""
        launch = self.start(script, **changes)
        self.printed(launch, "ready")
        return launch

    def reports(self, kind, launch):
        return [seen for seen in self.seen if isinstance(seen, kind) and seen.id == launch.id]

    def when(self, seen):
        """The monotonic time of a reported event. Ages cannot be compared, since each counts back from its report."""
        return self._heard[id(seen)] - seen.age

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

    def output(self, script="", /, **changes):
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


class SlurmHarness(Harness):
    """Submits each launch as `fairgpu submit` does. A job's later attempt is a requeue, with another script."""

    resolution = 1

    def __init__(self, cluster, home, work):
        def make():
            executor = SlurmExecutor(home)
            executor.govern({"h100"})
            return executor

        self._cluster, self._work, self._references = cluster, work, {}
        super().__init__(make, str(work), {"PATH": os.environ["PATH"]})

    def id_of(self, launch):
        return launch.payload.reference

    def launch(self, script="", /, *, gpus=(0,), **changes):
        launch = super().launch(script, gpus=gpus, **changes)
        id, file = launch.id, self._work.parent / f"script.{launch.id.job}"
        file.write_text(script if id.job in self._references or id.number == 1 else "")
        spec = JobSpec(launch.request, launch.payload).updated(
            user="root",
            name=launch.name,
            each=Resources(len(gpus)),
            min_runtime=int(launch.min_runtime * 1000),
            grace=int(launch.grace * 1000),
            command=changes.get("command", ("sh", "-c", f". {file}")),
            inherited_env={**self._env, "HOME": str(self._work.parent)},
            reference=self._references.get(launch.first_job),
            origins={None: Origin(launch.first_job, launch.earlier_attempts)} if launch.first_job else {},
        )
        is_new = id.job not in self._references
        if is_new:
            self.executor.check(spec)
            self._references[id.job] = str(self.executor.submit(spec, None))
        reference = self._references[id.job]
        seen = eventually(lambda: self._report_of(reference) or not is_new)
        payload = seen.spec.payload if is_new else self._launches[AttemptId(id.job, 1)].payload
        request = seen.spec.request if is_new else self._launches[AttemptId(id.job, 1)].request
        launch = self._launches[id] = replace(launch, request=request, payload=payload)
        if id.number > 1:
            if is_new:
                first = self._launches[AttemptId(id.job, 1)] = replace(launch, id=AttemptId(id.job, 1))
                self.repeat(first)
                self.ended(first)
                file.write_text(script)
            self.executor.forget(AttemptId(id.job, 1))
            self._cluster.run("root", f"scontrol requeue {reference}")  # A job that was stopped already waits.
        return launch

    def _report_of(self, reference):
        return next((seen for seen in self.seen if isinstance(seen, JobSeen) and seen.reference == reference), None)

    def finish(self):
        self.executor.close()
        self._cluster.run("root", "scancel --full --signal=KILL --me; scancel --me")
        self._cluster.cancel_all()


@pytest.fixture(scope="module")
def governed():
    twin = "PartitionName=h100-fairgpu Nodes=node[1-2] State=DOWN Alternate=h100"
    with closing(SlurmCluster(f"{twin}\nMinJobAge=300", database=False)) as cluster:
        cluster.out("root", "scontrol update PartitionName=h100 State=DOWN")
        yield cluster


@pytest.fixture
def slurm(governed, home, work):
    with governed.entered():
        harness = SlurmHarness(governed, home, work)
        yield harness
        harness.finish()


DIRECT = ["local", pytest.param("pods", marks=pytest.mark.xdist_group("kubernetes"))]


@pytest.fixture(params=[*DIRECT, pytest.param("slurm", marks=pytest.mark.xdist_group("slurm-contract"))])
def harness(request):
    """Every executor in turn. To add one, give it a fixture like `local` and name it here."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=DIRECT)
def direct(request):
    """Each executor that starts jobs without Slurm. Only these unpack snapshots and imitate Slurm's commands."""
    return request.getfixturevalue(request.param)
