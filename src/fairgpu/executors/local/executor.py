"""The local executor. Calls are queued for one thread, which owns every attempt and sleeps until one changes."""

import asyncio
import logging
import os
import queue
import resource
import select
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from fairgpu.errors import BadInput
from fairgpu.executors.base import AttemptId, Finished, Launch, LogChunk, NodeSeen, Observation
from fairgpu.executors.interactive import check_terminal
from fairgpu.executors.job_setup import FILES, check_output
from fairgpu.executors.local import arrivals, state_folder
from fairgpu.executors.local.as_user import AsUser
from fairgpu.executors.local.attempt import Attempt, Context, tidy
from fairgpu.executors.local.disk import CHECK_EVERY, Disk
from fairgpu.executors.local.interactive import LocalInteractive, on_terminal
from fairgpu.executors.local.launcher import NoAccount
from fairgpu.executors.local.launcher_client import USERS, Launcher
from fairgpu.executors.local.liveness import LivenessSockets
from fairgpu.executors.logs import PRUNED, prune_logs, read_log
from fairgpu.spec import JobSpec

log = logging.getLogger(__name__)

OWN_FILES = 48  # The server needs about this many open files for itself.


class LocalExecutor:
    inherits_env = True

    def __init__(self, home: Path, node: NodeSeen, launcher: Launcher | None = None) -> None:
        self._launcher = launcher or Launcher()
        self._home = home.resolve()
        self._node = node
        self.engine = None
        self.interactive = LocalInteractive(self._folder)
        self.as_user = AsUser(self._launcher, self._home, self._call)
        self.snapshots = state_folder.snapshots_in(self._home)
        self._attempts: dict[AttemptId, Attempt] = {}
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._guard = threading.Lock()  # This keeps a call from writing to a closed eventfd.
        self._thread: threading.Thread | None = None

    def open(self, report: Callable[[Observation], None]) -> None:
        for folder in (self._home, self._home / state_folder.ATTEMPTS):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._launcher.multi_user:
            (self._home / state_folder.ATTEMPTS).chmod(0o711)  # A job must be able to read its notice.
        self._launcher.open()
        liveness = LivenessSockets(self._home)
        self._report, self._orphans = report, liveness.orphans()
        self._report_node()
        self._disk = Disk(self._home, [self._home / USERS] if self._launcher.multi_user else [], report)
        self._disk.trouble(suspect=True)
        self._context = Context(self._home, self._launcher, self._disk, liveness, report, self._has_room)
        self._wakeup = os.eventfd(0)
        self._watching = True
        self._thread = threading.Thread(target=self._watch, name="local-executor", daemon=True)
        self._thread.start()

    def check(self, spec: JobSpec) -> None:
        check_terminal(spec)
        check_output(spec.payload.output)
        if spec.payload.image is not None:
            raise BadInput("this server runs jobs as plain processes, not in containers: leave out --image")
        if spec.payload.secrets:
            raise BadInput(
                "this server keeps no secrets, since a job runs with your own environment: leave out --secret"
            )

    async def receive(self, spec: JobSpec, from_afar: bool) -> JobSpec:
        if not spec.payload.inherited_env:
            account = spec.request.user if self._launcher.multi_user else None
            spec = spec.updated(inherited_env=await asyncio.to_thread(arrivals.login_environment, account))
        if from_afar:
            await arrivals.must_be_startable(self.as_user, spec.request.user, spec)
        return spec

    def start(self, launch: Launch) -> None:
        self._call(partial(self._request, launch, None))

    def stop(self, launch: Launch, reason: str) -> None:
        self._call(partial(self._request, launch, reason))

    def forget(self, attempt: AttemptId) -> None:
        self._call(partial(self._forget, attempt))

    def read_log(self, attempt: AttemptId, rank: int, offset: int, limit: int) -> LogChunk:
        return read_log(self._folder(attempt), offset, limit) if rank == 0 else LogChunk(b"", offset)

    def work_folder(self, user: str, job: str) -> str:
        try:
            return str(state_folder.work_folder(self._launcher.own_folder(self._home, user), job) / FILES)
        except NoAccount as error:
            raise BadInput(str(error)) from None

    def prune(self, jobs: Sequence[Finished]) -> dict[Finished, str]:
        failures = {}
        stuck: dict[str, str] = {}
        for job in jobs:
            if job.user in stuck:  # Waiting again for each of this user's jobs would hold up everyone else's.
                failures[job] = stuck[job.user]
                continue
            folders = [self._folder(attempt) for attempt in job.attempt_ids]
            try:
                if not self.is_pruned(job.id):
                    self.as_user.remove(job)
                    prune_logs(folders)
            except TimeoutError:
                failures[job] = stuck[job.user] = f"deleting {job.user}'s files takes too long"
            except (OSError, NoAccount) as error:
                failures[job] = str(error)
        return failures

    def is_pruned(self, job: int) -> bool:
        return (self._folder(AttemptId(job, 1)) / PRUNED).exists()

    def close(self) -> None:
        self._call(self._stop_watching)
        with self._guard:
            thread, self._thread = self._thread, None
        if thread:
            thread.join()
            os.close(self._wakeup)
            self._disk.state_folder.close()
            self._launcher.close()

    def _call(self, call: Callable[[], None]) -> None:
        with self._guard:
            if self._thread:
                self._calls.put(call)
                os.eventfd_write(self._wakeup, 1)

    def _folder(self, attempt: AttemptId) -> Path:
        return state_folder.attempt_folder(self._home, attempt)

    # The rest runs on the executor's thread.

    def _watch(self) -> None:
        while self._watching:
            try:
                ready = self._wait()
                self._disk.trouble()  # This comes before any end is reported, since that job may have filled the disk.
                for attempt in ready:
                    attempt.reconcile()
                while self._watching and not self._calls.empty():
                    self._calls.get()()
            except Exception:
                log.exception("The local executor hit an error and carries on")
                time.sleep(0.1)

    def _wait(self) -> list[Attempt]:
        """Sleep until a call is queued, or some attempts or the disk need a look."""
        attempts = self._attempts.values()
        poller = select.poll()
        orphans = (orphan.connection.fileno() for orphan in self._orphans)
        for fd in (self._wakeup, *orphans, *(attempt.updates for attempt in attempts if attempt.updates is not None)):
            poller.register(fd, select.POLLIN)
        now = time.monotonic()
        due = min([now + CHECK_EVERY, *(attempt.due for attempt in attempts if attempt.due is not None)])
        milliseconds = max(due - now, 0) * 1000
        ready = dict(poller.poll(milliseconds if self._calls.empty() else 0))
        if self._wakeup in ready:
            os.eventfd_read(self._wakeup)
        for ended in [orphan for orphan in self._orphans if orphan.connection.fileno() in ready]:
            self._orphans.remove(ended)
            ended.connection.close()
            self._report_node()
        now = time.monotonic()
        return [attempt for attempt in attempts if attempt.updates in ready or (attempt.due and attempt.due <= now)]

    def _has_room(self) -> bool:
        """Each running attempt takes an open file. If they took them all, nobody could connect to cancel one."""
        most = (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - OWN_FILES) // 2
        return len(self._attempts) <= most or sum(each.updates is not None for each in self._attempts.values()) < most

    def _report_node(self) -> None:
        held = {
            gpu: f"job {orphan.id.job} of a state folder that is gone"
            for orphan in self._orphans
            for gpu in range(len(self._node.gpus))
            if orphan.gpus >> gpu & 1
        }
        self._report(replace(self._node, orphans=tuple(held.items())))

    def _request(self, launch: Launch, stop_reason: str | None) -> None:
        if launch.id not in self._attempts:
            launch = on_terminal(launch, self._folder(launch.id))
            self._attempts[launch.id] = Attempt(launch, self._folder(launch.id), self._context)
        attempt = self._attempts[launch.id]
        if stop_reason is None:
            attempt.start()
        else:
            attempt.stop(stop_reason, launch.grace)

    def _forget(self, attempt: AttemptId) -> None:
        if known := self._attempts.pop(attempt, None):
            known.close()
        if not self._disk.state_folder.trouble():
            tidy(self._folder(attempt))

    def _stop_watching(self) -> None:
        self._watching = False
        for orphan in self._orphans:
            orphan.connection.close()
        while self._attempts:
            self._attempts.popitem()[1].close()
