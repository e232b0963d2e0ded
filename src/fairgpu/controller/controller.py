"""The one thread that changes anything. Each step:

1. applies the commands and observations that have arrived;
2. runs the core, and checks its plan independently;
3. commits once;
4. replies;
5. only then tells the executor.

If a step fails, memory is thrown away and rebuilt from the database, which is the truth.
"""

import gc
import logging
import threading
import time
from collections.abc import Callable, Container
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from fairgpu.budgets.changes import follow_grants
from fairgpu.controller import attempts
from fairgpu.controller.inventory import Inventory
from fairgpu.controller.lab import Lab, LabView, load
from fairgpu.controller.metrics import StepMetrics
from fairgpu.controller.reported.backlog import Heard
from fairgpu.controller.reported.step import Reported
from fairgpu.controller.webhooks.outbox import Outbox
from fairgpu.core.model import Event
from fairgpu.core.policy import Policy
from fairgpu.core.view import SchedulerView
from fairgpu.errors import NOTHING_CHANGED, FairgpuError, Unavailable
from fairgpu.executors.base import AttemptId, Declined, Ended, Executor, Observation, OfAttempt, OfCluster, OfJob
from fairgpu.executors.belongings import Belongings
from fairgpu.health.repair_rules import Repair
from fairgpu.health.settings import Settings
from fairgpu.health.step import Health
from fairgpu.state.clock import Clock
from fairgpu.store.records import Writes
from fairgpu.store.store import Deposed, Store
from fairgpu.telemetry.outsiders import Outsiders
from fairgpu.units import MINUTE, SECOND

T = TypeVar("T")
R = TypeVar("R")
log = logging.getLogger("fairgpu")

MAX_BATCH = 1000
MAX_HISTORY = 5000  # An executor is slowed down while more reports than this wait.
RETRY_AFTER = SECOND
STARTUP_DELAY = SECOND // 4
LONGEST_SLEEP = MINUTE  # A timer may be too far off to wait for, and waiting pauses while the machine is suspended.


@dataclass(slots=True)
class Task:
    change: Callable[[Lab], Any] | None
    reply: Callable[[LabView, Any], Any]  # It is given the change's result after the commit.
    last: bool = False  # No other task follows this one in its step.
    future: Future[Any] = field(default_factory=Future)
    result: Any = None


class _News(NamedTuple):
    """An observation, and the time from which its age counts."""

    seen: Observation
    at: int


class _Step(NamedTuple):
    """What a step decided."""

    events: list[Event]
    writes: Writes
    repairs: list[Repair]
    commit: int  # The store's count of commits has this value once the step has committed.


class Controller:
    def __init__(
        self,
        store: Store,
        executor: Executor,
        policy: Policy,
        clock: Clock,
        health: Health | None = None,
        belongings: Belongings | None = None,
    ) -> None:
        self.store, self.executor, self.policy, self.clock = store, executor, policy, clock
        self.on_change: Callable[[Container[int]], None] = lambda _: None  # It is given the jobs that may have changed.
        self.on_step: Callable[[SchedulerView, list[Event], Writes], None] = lambda *_: None  # It follows each commit.
        self.on_exit: Callable[[], None] = lambda: None
        self.failure: FairgpuError | None = None  # This is why the thread gave up.
        self.belongings = belongings
        self.lab, self.commits = load(store, policy, clock.now(), belongings)
        self._inbox: SimpleQueue[Task | Heard | _News | None] = SimpleQueue()
        self._inventory = Inventory()
        self._reported = executor.engine and Reported(executor.engine, self.lab)
        self.step_metrics = StepMetrics()
        self.health = health or Health(Settings(), Path(), store.must_lead)
        self.outsiders = Outsiders(self.health.crashes)
        self.retention: int | None = None  # The files of jobs that have ended are kept for this long.
        self._in_doubt = False  # Memory may differ from the database.
        # After a failed step, the executor is asked again about every attempt at this time.
        self._resync_at: int | None = None
        self._maybe_ended: set[AttemptId] = set()  # A failed step saw these attempts end, and may have committed that.
        # A step stays here until it is announced, or until its commit proves to have failed.
        self._unannounced: _Step | None = None
        self._last_error: str | None = None  # This error has been logged since the last commit.
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name="controller", daemon=True)
        self.health.wake = lambda: self.read(lambda _: None)
        self.webhooks = Outbox(self.health.settings.webhook, store.last_message_id(), self.health.wake)
        self.health.notify = self.webhooks.notify
        executor.open(self._hear)
        attempts.resync(self.lab.jobs, executor)
        if self._reported:
            self._reported.expect()

    # Other threads call these.

    @property
    def view(self) -> LabView:
        """Use this only for lookups that are safe while a step is under way. Any other must go through `read`."""
        return self.lab

    def change(self, change: Callable[[Lab], T], reply: Callable[[LabView, T], R], last: bool = False) -> Future[R]:
        """Run `change` in the next step, and `reply` after its commit. A change refuses by raising before it alters
        anything.

        A `last` change ends its step's batch. Any change that may move a budget must be marked so.
        """
        return self._post(Task(change, reply, last))

    def read(self, view: Callable[[LabView], R]) -> Future[R]:
        return self._post(Task(None, lambda lab, _: view(lab)))

    def start(self) -> None:
        self.webhooks.send(self.store.messages())
        self._thread.start()

    def stop(self) -> None:
        """Finish the step under way. Jobs keep running."""
        self._inbox.put(None)
        self._thread.join()

    def _hear(self, seen: Observation) -> None:
        """An observation waits for a step, and a report of a job maybe for many, so note when each was heard."""
        if not (self._reported and isinstance(seen, OfJob)):
            self._inbox.put(_News(seen, self.clock.now()))
            return
        self._inbox.put(heard := self._reported.hear(seen, self.clock.now()))
        if (
            heard.is_history
            and self._inbox.qsize() + len(self._reported.backlog) > MAX_HISTORY
            and self._thread.is_alive()
        ):
            time.sleep(0.001)  # This bounds the memory, and unlike blocking it cannot deadlock.

    def _post(self, task: Task) -> Future[Any]:
        self._inbox.put(task)
        if self._stopped:
            self._refuse_waiting()
        return task.future

    def _refuse_waiting(self) -> None:
        with suppress(Empty):
            while True:
                if isinstance(task := self._inbox.get_nowait(), Task) and task.future.set_running_or_notify_cancel():
                    task.future.set_exception(Unavailable("the server is stopping. Try again once it is back"))

    # The controller's own thread runs the rest.

    def _run(self) -> None:
        try:
            if any(node.attempts for node in self.lab.scheduler.nodes.values()):
                # Wait for the executor, or a job might be preempted although GPUs came free during the restart.
                time.sleep(STARTUP_DELAY / SECOND)
            while self.step(self._sleep_time()):
                pass
        except Deposed as error:
            self.failure = error
        except Exception:
            log.exception("the scheduler cannot carry on")
            self.failure = FairgpuError(
                "the scheduler hit a bug, shown above. Running jobs carry on: restart the server"
            )
        finally:
            self._stopped = True
            self._refuse_waiting()
            self.on_exit()

    def _sleep_time(self) -> float:
        lab = self.lab
        timers = [lab.scheduler.wake_at(), self.health.wake_at(lab.repairs), lab.budgets.wake_at()]
        timers.append(self._reported.wake_at() if self._reported else None)
        wake_at = self._resync_at or min(filter(None, timers), default=None)
        sleep = LONGEST_SLEEP if wake_at is None else wake_at - self.clock.now()
        return min(max(sleep, 0), LONGEST_SLEEP) / SECOND

    def step(self, timeout: float = 0) -> bool:
        """Wait up to `timeout` seconds for something to do, and do it. Returns False when told to stop."""
        inputs: list[Task | Heard | _News | None] = []
        try:
            inputs.append(self._inbox.get(timeout=timeout))
            # Only a task ends a batch, so that a listing of nodes is never split.
            while not (isinstance(newest := inputs[-1], Task) and (newest.last or len(inputs) >= MAX_BATCH)):
                inputs.append(self._inbox.get_nowait())
        except Empty:
            pass
        tasks = [task for task in inputs if isinstance(task, Task) and task.future.set_running_or_notify_cancel()]
        news = [item for item in inputs if isinstance(item, _News)]
        if self._reported:
            self._reported.backlog.add(item for item in inputs if isinstance(item, Heard))
        try:
            with self.step_metrics.step():
                self._advance(tasks, news)
        except Exception as error:
            self._maybe_ended.update(seen.id for seen, _ in news if isinstance(seen, Ended | Declined))
            if self._reported:
                self._reported.failed(error)
            self._recover(error, tasks)
        return None not in inputs

    def _advance(self, tasks: list[Task], news: list[_News]) -> None:
        observations = [seen for seen, _ in news]
        self._inventory.observe(o for o in observations if isinstance(o, OfCluster))
        self.health.observe(observations)
        self.outsiders.observe(observations)
        self.store.must_lead()
        if self._in_doubt:
            self._reload()
        self._announce()
        lab = self.lab
        lab.scheduler.advance(self.clock.now())
        follow_grants(lab.budgets)
        self.outsiders.note_holders(lab.scheduler)
        self.health.stop_affected_jobs(lab.jobs)
        for seen, at in news:
            if isinstance(seen, OfAttempt):
                attempts.observe(lab.jobs, attempts.aged(seen, lab.scheduler.now - at))
        for task in tasks:
            try:
                task.result = task.change(lab) if task.change else None
            except FairgpuError as refusal:
                task.future.set_exception(refusal)
        lab.windows.expire()
        self._inventory.apply(lab.nodes, lab.repairs)
        if self._reported:
            self._reported.decide(o.id.job for o in observations if isinstance(o, Ended | Declined))
        self.outsiders.decide(lab.jobs, lab.nodes)
        self.health.decide(lab.repairs)
        if repairs := list(lab.repairs.changed.values()):
            self._inventory.apply(lab.nodes, lab.repairs)

        events, writes = lab.plan()
        self.health.follow(lab.jobs, events, writes)
        self.webhooks.add_to(writes, lab.job_events.messages(events, writes, self.executor.engine))
        if writes:
            self._unannounced = _Step(events, writes, repairs, self.commits + 1)
            self.store.commit(writes, self.clock.mark(lab.scheduler.now))
            self.commits += 1
            if self._last_error:
                self._last_error = None
                log.info("steps succeed again")
        if self._reported:
            self._reported.committed()
        self._reply(tasks)

        attempts.instruct(lab.jobs, self.executor, events, writes)
        self.health.act(lab.repairs, writes)
        self._announce()
        if self._reported:
            self._reported.act(writes, (repair.node for repair in repairs))
        self.on_step(lab.scheduler, events, writes)
        if writes.jobs:
            self.on_change(writes.jobs.keys() | {id for id, array in writes.arrays.items() if array.ended})
        if self._resync_at is not None and self._resync_at <= lab.scheduler.now:
            attempts.resync(lab.jobs, self.executor, self._maybe_ended)
            self._resync_at, self._maybe_ended = None, set()
        if lab.budgets.moved:
            self._reload()
            self.read(lambda _: None)  # This asks for a step, to plan under the new tree.

    def _announce(self) -> None:
        """Report the last commit to the metrics, the webhooks and the log, exactly once."""
        step, self._unannounced = self._unannounced, None
        if step:
            self.step_metrics.committed(step.events, step.repairs)
            self.webhooks.committed(step.writes)
            for note in step.writes.notes:
                # People know a reported job by its engine's id, and have never seen a task's own.
                record = step.writes.jobs.get(note.job or 0)
                job = record.job.label if record and record.job.reported and record.job.array else note.job
                log.info(note.kind, extra={"fields": {"job": job, **note.details}})

    def _reply(self, tasks: list[Task]) -> None:
        for task in tasks:
            if not task.future.done():
                try:
                    task.future.set_result(task.reply(self.lab, task.result))
                except Exception as error:
                    task.future.set_exception(error)

    def _recover(self, error: Exception, tasks: list[Task]) -> None:
        """Load memory again after a failed step, and answer its tasks.

        A resync repeats the observations that were lost with the step. It is delayed, or an outage would be a busy
        loop.
        """
        known = isinstance(error, FairgpuError)
        cause = str(error) if known else "the scheduler hit a bug"
        # A long outage must not fill the log, which may be on the disk that is full.
        if repr(error) != self._last_error:
            self._last_error = repr(error)
            log.error("step failed", exc_info=not known, extra={"fields": {"error": str(error)}})
        now, commits, never_ran = self.clock.now(), self.commits, self._in_doubt
        self._in_doubt = True
        if self._resync_at is None or self._resync_at <= now:
            self._resync_at = now + RETRY_AFTER
        advice = NOTHING_CHANGED if never_ran else "Check whether the request took effect"
        try:
            if isinstance(error, Deposed):
                raise error
            with suppress(Unavailable):
                self._reload()
                self.lab.scheduler.pause(self._inventory.paused or cause)  # Readers see this until the next step.
                committed = not never_ran and self.commits > commits
                self._reply([task for task in tasks if committed or not task.change])
                advice = NOTHING_CHANGED
        finally:
            for task in tasks:
                if not task.future.done():
                    task.future.set_exception(Unavailable(f"{cause}. {advice}: see the server's log, and try again"))

    def _reload(self) -> None:
        self.store.settle()
        gc.unfreeze()  # Otherwise the state that the server started with would never be freed.
        self.lab, self.commits = load(self.store, self.policy, self.clock.now(), self.belongings)
        self._in_doubt = False
        if self._unannounced and self._unannounced.commit > self.commits:
            self._unannounced = None
        if self._reported:
            self._reported.loaded(self.lab)
        self.on_change(range(2**63))
