"""The Slurm executor. It joins the watcher, which reads, to the governor, which acts."""

import asyncio
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from fairgpu.errors import Unavailable
from fairgpu.executors.base import AttemptId, Finished, JobSeen, Launch, LogChunk, Observation, Paused
from fairgpu.executors.interactive import ExecRequest, Scrollback
from fairgpu.executors.slurm import control
from fairgpu.executors.slurm.commands import job_id
from fairgpu.executors.slurm.governor import Governor
from fairgpu.executors.slurm.idleness import Idleness, Verdict
from fairgpu.executors.slurm.records import Cluster
from fairgpu.executors.slurm.refusals import Refusals
from fairgpu.executors.slurm.spelling import SLURM
from fairgpu.executors.slurm.status import Status
from fairgpu.executors.slurm.submitting import as_user
from fairgpu.executors.slurm.submitting.submitter import Submitter
from fairgpu.executors.slurm.watcher import Watcher
from fairgpu.snapshots.store import SnapshotStore
from fairgpu.spec import JobSpec


class SlurmExecutor:
    """It is its own `Engine` too."""

    inherits_env = True
    spelling = SLURM
    takes_submissions = True

    def __init__(self, home: Path) -> None:
        self.engine, self.interactive = self, _NoTerminals()
        self.snapshots = SnapshotStore(home / "snapshots")
        self._report: Callable[[Observation], None] = lambda _: None
        self.idleness = Idleness()
        self._pausing = threading.Lock()
        self._pauses: dict[str, str | None] = {"watcher": None, "governor": None}  # Either half may pause the server.
        refusals = Refusals()
        self._submitter = Submitter(home / "submissions")
        self._watcher = Watcher(
            lambda seen: self._report(self._submitter.completed(seen) if isinstance(seen, JobSeen) else seen),
            lambda reason: self._pause("watcher", reason),
            self._on_reading,
            refusals,
        )
        self._governor = Governor(home, self._from_governor, self._watcher.refresh, refusals, self._watcher.now)

    def open(self, report: Callable[[Observation], None]) -> None:
        self._report = report
        self._watcher.open()

    def close(self) -> None:
        self._watcher.close()
        self._governor.close()

    @property
    def status(self) -> Status:
        return self._watcher.status

    def find_idle(self, jobs: Mapping[str, bool]) -> dict[str, Verdict]:
        """Each job is given with whether it is running. This blocks."""
        return self.idleness.judge(cluster, jobs) if (cluster := self._watcher.cluster) else {}

    def _on_reading(self, cluster: Cluster) -> None:
        self._submitter.update(cluster)
        self._governor.update(cluster)

    def _from_governor(self, seen: Observation) -> None:
        if isinstance(seen, Paused):
            self._pause("governor", seen.reason)
        else:
            self._report(seen)

    def _pause(self, half: str, reason: str | None) -> None:
        with self._pausing:
            if reason != self._pauses[half]:
                self._pauses[half] = reason
                self._report(Paused(next(filter(None, self._pauses.values()), None)))

    def start(self, launch: Launch) -> None:
        self._watcher.follow(launch)
        self._governor.start(launch)

    def stop(self, launch: Launch, reason: str) -> None:
        self._watcher.follow(launch)
        self._governor.stop(launch, reason)

    def forget(self, attempt: AttemptId) -> None:
        self._governor.forget(attempt)
        self._watcher.forget(attempt)

    def check(self, spec: JobSpec) -> None:
        self._submitter.check(spec)

    async def receive(self, spec: JobSpec, from_afar: bool) -> JobSpec:
        await asyncio.to_thread(as_user.account, spec.request.user)
        return spec

    def read_log(self, attempt: AttemptId, rank: int, offset: int, limit: int) -> LogChunk:
        return self._governor.outputs.read_log(attempt, offset, limit, rank)

    def work_folder(self, user: str, job: str) -> None:
        return None

    def prune(self, jobs: Sequence[Finished]) -> dict[Finished, str]:
        self._governor.outputs.prune(attempt for job in jobs for attempt in job.attempt_ids)
        return {}

    def is_pruned(self, job: int) -> bool:
        return False

    # The rest is the engine.

    def expect(self, jobs: Mapping[str, str], history_age: float | None) -> None:
        self._watcher.expect(jobs, history_age)

    def govern(self, partitions: Collection[str]) -> None:
        self._submitter.governed = frozenset(partitions)
        self._governor.govern(partitions)
        self._watcher.govern(partitions)

    def explain(self, reasons: Mapping[str, str]) -> None:
        self._governor.explain(reasons)

    def set_drained(self, node: str, reason: str | None) -> None:
        self._watcher.set_drained(node, reason)

    def default_account(self, user: str) -> str | None:
        return self.status.default_accounts.get(user)

    def submit(self, spec: JobSpec, key: str | None) -> int:
        self._watcher.refresh(str(number := self._submitter.submit(spec, key)))
        return number

    def submitted(self, user: str, key: str) -> int | None:
        return self._submitter.submitted(user, key)

    def recall(self, user: str, reference: str) -> JobSpec | None:
        return self._submitter.recall(user, reference)

    def webhook(self, reference: str) -> str | None:
        return self._submitter.webhook(reference)

    def cancel(self, references: Collection[str]) -> None:
        with self._changing(references):
            control.cancel(references)

    def hold(self, references: Collection[str], held: bool, by_owner: bool) -> None:
        with self._changing(references):
            control.hold(references, held, by_owner)

    def update(self, references: Collection[str], changes: Mapping[str, int | str | None]) -> None:
        with self._changing(references):
            control.update(references, changes)

    @contextmanager
    def _changing(self, references: Collection[str]) -> Iterator[None]:
        """Read the jobs again afterwards, since even a command that fails may change some."""
        checked = [job_id(reference) for reference in references]
        try:
            yield
        finally:
            self._watcher.refresh(*checked)


class _NoTerminals:
    def terminal(self, attempt: AttemptId, user: str, offset: int) -> NoReturn:
        raise Unavailable("a job in Slurm has no terminal here: use `srun --overlap --jobid=ID --pty bash`")

    def port(self, attempt: AttemptId, user: str, port: int) -> NoReturn:
        raise Unavailable("Slurm runs this job, so fairgpu cannot reach its ports: use `ssh -L` to its node")

    def exec(self, attempt: AttemptId, request: ExecRequest) -> NoReturn:
        raise Unavailable("Slurm runs this job, so fairgpu cannot enter it: use `srun --overlap --jobid=ID`")

    def scrollback(self, attempt: AttemptId, offset: int) -> Scrollback:
        return Scrollback(offset, b"")

    def hold_log(self, attempt: AttemptId, offset: int | None) -> None:
        """Slurm drops no output."""
