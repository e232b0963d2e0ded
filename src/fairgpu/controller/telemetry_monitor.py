"""The threads that feed telemetry to the controller: one samples the GPUs, and one reads the jobs' progress.

They wait for the controller, but it never waits for them, not even to stop.
"""

import logging
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from fairgpu.controller.controller import Controller
from fairgpu.controller.lab import Lab, LabView
from fairgpu.core.model import Change, Event, NodeState
from fairgpu.core.view import SchedulerView
from fairgpu.errors import FairgpuError
from fairgpu.executors.base import AttemptId
from fairgpu.executors.cpu_time import cpu_time
from fairgpu.store.records import Writes
from fairgpu.telemetry import activity, idle
from fairgpu.telemetry.activity import Activities
from fairgpu.telemetry.progress import Logs
from fairgpu.telemetry.readings import Rank, Reading
from fairgpu.telemetry.sampling import Gpus
from fairgpu.telemetry.settings import Telemetry
from fairgpu.units import HOUR, SECOND

log = logging.getLogger("fairgpu")

LOOK_EVERY = 2 * SECOND  # NVML is asked this often who uses the GPUs.
LOG_PAUSE = 2 * SECOND
LOG_SHARE = 0.01  # Reading logs takes at most this share of a core, however many there are.

Nodes = dict[str, tuple[str, ...]]  # Each node's name maps to its GPUs' UUIDs.


class Monitor:
    def __init__(self, controller: Controller, settings: Telemetry, gpus: Gpus) -> None:
        """Create this before the controller starts, or it would miss the attempts that ended while the server was down.

        It waits for a first sample of the machine's GPUs, so that no job starts on one that is already in use.
        """
        self._controller, self._settings, self._gpus = controller, settings, gpus
        self._logs = Logs(controller.executor.read_log)
        self._ended: SimpleQueue[tuple[AttemptId, int]] = SimpleQueue()  # Each attempt comes with its number of ranks.
        self._read_logs_now, self._stopped = threading.Event(), threading.Event()
        self._sample_now = threading.Event()
        self._sampled = controller.clock.now()
        self._save_at, self._expire_at = self._sampled + settings.save_every, 0
        self._round_at = 0
        controller.on_step = self._on_step
        if gpus.users and gpus.has_sources:
            node = gpus.users.node
            self._read_gpus(self._sampled, {node.name: node.managed}, activity.ranks(controller.view.jobs), full=False)

    def start(self) -> None:
        threading.Thread(target=self._repeat, args=[self._read_logs], name="progress", daemon=True).start()
        if self._gpus.has_sources:
            threading.Thread(target=self._repeat, args=[self._sample], name="telemetry", daemon=True).start()

    def stop(self) -> None:
        """Call this before the controller stops, so that its last step saves what is only in memory."""
        self._stopped.set()
        self._read_logs_now.set()
        self._sample_now.set()
        self._controller.change(lambda lab: lab.activities.save(), _nothing)

    def _on_step(self, scheduler: SchedulerView, events: list[Event], writes: Writes) -> None:
        """This is the only method that runs on the controller's thread. It is called after each commit."""
        for change, job, attempt in events:
            if attempt and change is Change.ENDED:
                self._ended.put((AttemptId(job.id, attempt.number), job.request.nodes))
            if change in (Change.RUNNING, Change.ENDED):
                self._read_logs_now.set()
        for kind, job_id, details in writes.notes:
            if kind in (idle.TOLD, idle.STOPPED):
                text = f"Job {job_id} of {details['user']}: {details['reason']}"
                self._controller.webhooks.notify(kind, text, {"job": job_id, **details})
        if self._gpus.nvml:
            nodes = scheduler.nodes.values()
            self._gpus.nvml.wanted = any(node.attempts or node.state is NodeState.READY for node in nodes)
        if self._gpus.users and any(node.unchecked for node in scheduler.nodes.values()):
            self._sample_now.set()

    def _repeat(self, work: Callable[[], None]) -> None:
        while not self._stopped.is_set():
            try:
                work()
            except Exception as error:
                if not isinstance(error, FairgpuError):  # A failed step has been logged already.
                    log.exception("telemetry hit an error and carries on")
                self._stopped.wait(self._settings.every / SECOND)

    def _sample(self) -> None:
        self._sample_now.clear()
        settings, (began, nodes, ranks) = self._settings, self._controller.read(_layout).result()
        full = began >= self._round_at
        readings = self._read_gpus(began, nodes, ranks, full)
        if full:
            span, self._sampled = min(began - self._sampled, settings.every + 2 * settings.timeout), began
            self._round_at = began + settings.every
            self._record(lambda activities: activities.add_readings(settings, readings, span))
        else:
            self._controller.read(_nothing).result()  # This asks for a step, which acts on the sample.
        due = min(self._round_at, began + LOOK_EVERY) if self._gpus.nvml else self._round_at
        if not self._stopped.is_set():
            self._sample_now.wait(max(due - self._controller.clock.now(), 0) / SECOND)

    def _read_gpus(self, began: int, nodes: Nodes, ranks: list[Rank], full: bool) -> dict[AttemptId, list[Reading]]:
        readings, use = self._gpus.read(nodes, ranks, full)
        if use:
            self._controller.outsiders.report(began, use)
        return readings

    def _read_logs(self) -> None:
        self._read_logs_now.clear()
        live = self._controller.read(_ranks_of_attempts).result()
        while not self._ended.empty():
            self._logs.ended(*self._ended.get())
        began = cpu_time()
        reports = self._logs.read(live)
        took = cpu_time() - began
        if reports or live:
            self._record(lambda activities: activities.add_progress(reports))
        self._logs.acknowledge()
        self._stopped.wait(max(took / LOG_SHARE, 0.1))
        self._read_logs_now.wait(min(self._settings.every, LOG_PAUSE) / SECOND if live else None)

    def _record(self, add: Callable[[Activities], None]) -> None:
        def change(lab: Lab) -> None:
            now = lab.scheduler.now
            add(lab.activities)
            if now >= self._save_at:
                self._save_at = now + self._settings.save_every
                lab.activities.save()
            if now >= self._expire_at and lab.activities.expire(now - self._settings.retention):
                self._expire_at = now + HOUR

        self._controller.change(change, _nothing).result()


def _layout(lab: LabView) -> tuple[int, Nodes, list[Rank]]:
    return lab.scheduler.now, {name: node.gpu_uuids for name, node in lab.nodes.items()}, activity.ranks(lab.jobs)


def _ranks_of_attempts(lab: LabView) -> dict[AttemptId, int]:
    return {AttemptId(attempt.job.id, attempt.number): len(attempt.slots) for _, attempt in lab.jobs.running()}


def _nothing(*_: Any) -> None:
    pass
