"""The Kubernetes executor. Calls are passed to one event loop, which mirrors the cluster and owns every attempt."""

import asyncio
import resource
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress

from fairgpu.errors import BadInput, Unavailable
from fairgpu.executors.base import AttemptId, Finished, Launch, LogChunk, Observation
from fairgpu.executors.job_setup import FILES, WORK
from fairgpu.executors.kubernetes.api import Api, ApiError, Endpoint
from fairgpu.executors.kubernetes.cluster import Cluster
from fairgpu.executors.kubernetes.interactive import PodInteractive
from fairgpu.executors.kubernetes.job_checks import check_spec
from fairgpu.executors.kubernetes.settings import LogFolders, Settings
from fairgpu.executors.kubernetes.workloads.engine import KubernetesEngine
from fairgpu.executors.kubernetes.workloads.registry import Workloads
from fairgpu.executors.logs import PRUNED, prune_logs, read_log
from fairgpu.snapshots.store import SnapshotStore
from fairgpu.spec import JobSpec


class KubernetesExecutor:
    inherits_env = False

    def __init__(self, endpoint: Endpoint, installation: str, settings: Settings, logs: LogFolders) -> None:
        self._endpoint = endpoint
        self._installation = installation
        self._settings = settings
        self._logs = logs
        self.engine = KubernetesEngine(self._with_workloads) if settings.govern else None
        self.interactive = PodInteractive(endpoint, installation, settings, logs)
        self.snapshots = SnapshotStore(logs.snapshots)
        self._guard = threading.Lock()  # This keeps a call from going to a loop that was closed.
        self._thread: threading.Thread | None = None

    def open(self, report: Callable[[Observation], None]) -> None:
        try:
            self._logs.root.mkdir(mode=0o750, parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"cannot make {self._logs.root} ({error.strerror}): check kubernetes.log_dir") from None
        with suppress(ValueError, OSError):  # Each running rank needs a connection for its log.
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        opened: Future[None] = Future()
        thread = threading.Thread(target=asyncio.run, args=[self._run(report, opened)], name="kubernetes", daemon=True)
        thread.start()
        try:
            opened.result()
        except ApiError as error:
            raise Unavailable(f"cannot list the nodes and pods at {self._endpoint.url} ({error}): try again") from None
        self._thread = thread

    def check(self, spec: JobSpec) -> None:
        check_spec(spec, self._settings)

    async def receive(self, spec: JobSpec, from_afar: bool) -> JobSpec:
        return spec

    def start(self, launch: Launch) -> None:
        self._call(lambda: self._cluster.request(launch, self._logs.of(launch.id), None))

    def stop(self, launch: Launch, reason: str) -> None:
        self._call(lambda: self._cluster.request(launch, self._logs.of(launch.id), reason or "stopped"))

    def forget(self, attempt: AttemptId) -> None:
        self._call(lambda: self._cluster.forget(attempt))

    def read_log(self, attempt: AttemptId, rank: int, offset: int, limit: int) -> LogChunk:
        return read_log(self._logs.of(attempt) / str(rank), offset, limit)

    def work_folder(self, user: str, job: str) -> str | None:
        if not self._settings.keeps_checkpoints:
            return None
        return f"{self._installation}/{WORK}/{job}/{FILES} on the volume for checkpoints"

    def prune(self, jobs: Sequence[Finished]) -> dict[Finished, str]:
        jobs = [job for job in jobs if not self.is_pruned(job.id)]
        if jobs and self._settings.keeps_checkpoints:
            removal = self._cluster.remove_folders([job.id for job in jobs])
            if why := asyncio.run_coroutine_threadsafe(removal, self._loop).result():
                return dict.fromkeys(jobs, why)
        for job in jobs:
            prune_logs([self._logs.of(attempt) for attempt in job.attempt_ids])
        return {}

    def is_pruned(self, job: int) -> bool:
        return (self._logs.of(AttemptId(job, 1)) / PRUNED).exists()

    def close(self) -> None:
        self._call(lambda: self._closing.set())
        with self._guard:
            thread, self._thread = self._thread, None
        if thread:
            thread.join()

    def _with_workloads(self, call: Callable[[Workloads], None]) -> None:
        self._call(lambda: call(self._cluster.workloads))

    def _call(self, call: Callable[[], None]) -> None:
        with self._guard:
            if self._thread:
                self._loop.call_soon_threadsafe(call)

    async def _run(self, report: Callable[[Observation], None], opened: Future[None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._closing = asyncio.Event()
        api = Api(self._endpoint, self._settings.namespace)
        self._cluster = Cluster(api, self._installation, self._settings, report, self.snapshots)
        try:
            await self._cluster.open()
        except Exception as error:
            opened.set_exception(error)
        else:
            opened.set_result(None)
            await self._closing.wait()
        await self._cluster.close()
        await api.close()
