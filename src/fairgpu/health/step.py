"""Health's part of the controller's step. It decides before the commit, and runs commands only after it.

Faults that other threads report are kept here until a commit has recorded them, so a failed step loses none.
"""

import logging
import socket
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from fairgpu.core.model import Event, NodeState
from fairgpu.executors.base import NodeSick, Observation
from fairgpu.health import repair_rules as rules
from fairgpu.health.checks import Checker
from fairgpu.health.commands import Command
from fairgpu.health.faults import Fault
from fairgpu.health.repair_rules import Facts, Repair, Result, Step
from fairgpu.health.repairs import Repairs
from fairgpu.health.requeueing import Crashes
from fairgpu.health.settings import Settings
from fairgpu.health.symptoms import Symptoms
from fairgpu.state.jobs import Jobs
from fairgpu.store.records import Writes
from fairgpu.text import printable
from fairgpu.units import count

log = logging.getLogger("fairgpu")

# This calls the server's webhook with an event, a text, fields, and perhaps a function to call once it is delivered.
Notify = Callable[[str, str, Mapping[str, object], Callable[[], None] | None], None]


class Health:
    def __init__(self, settings: Settings, folder: Path, must_lead: Callable[[], None]) -> None:
        """`folder` keeps the records of repair commands that are running."""
        self.notify: Notify = lambda *_: None
        self.wake: Callable[[], object] = lambda: None  # This asks for a step.
        self.settings, self._folder, self._runner = settings, folder, f"{socket.gethostname()}:{folder}"
        self._checker = Checker(settings, self.report_fault, lambda: self.wake(), must_lead)
        self._symptoms, self.crashes = Symptoms(settings), Crashes(settings.failing_users)
        self._reported: deque[Fault] = deque()
        self._faults: dict[Fault, None] = {}  # The current step handles these.
        # This has the result that each repair waits for, or None until it arrives.
        self._awaited: dict[str, Result | None] = {}
        self._stuck_gangs: set[int] = set()
        self._repairs: Repairs | None = None  # A new one means that memory was loaded again.

    def report_fault(self, fault: Fault) -> None:
        """Any thread may call this."""
        self._reported.append(fault)
        self.wake()

    def close(self) -> None:
        """Commands that are running carry on, until their timeouts at most."""
        self._checker.close()

    # The controller calls these in each step, in this order.

    def observe(self, observations: Sequence[Observation]) -> None:
        self._symptoms.observe(observations)
        for seen in observations:
            if isinstance(seen, NodeSick):
                self._faults[Fault(seen.name, "start", seen.message, fatal=seen.certain, only_starts=True)] = None
        while self._reported:
            self._faults[self._reported.popleft()] = None

    def stop_affected_jobs(self, jobs: Jobs) -> None:
        """Call this before the step's observations, so that a crash in the same step is blamed on the fault."""
        for fault in self._faults:
            if fault.fatal and not fault.only_starts:
                self.crashes.requeue_affected(jobs, fault)

    def decide(self, repairs: Repairs) -> None:
        for repair in repairs.changed.values():
            if repair.step is Step.RESUMED:
                self._symptoms.accept(repair.node)
        for fault in (*self._faults, *self._symptoms.faults(repairs)):
            repairs.open_for(fault, self._symptoms.gpus(fault.node))
        # Nodes that are out of service come first, since their return may make room. Then come the fatal faults.
        for repair in sorted(repairs.values(), key=lambda r: (r.drained is None, not r.fatal, r.id)):
            while (moved := rules.advance(repair, self._facts(repairs, repair), self.settings.repair)) != repair:
                repairs.save(repair := moved)
                if repair.ended is not None:
                    break
        for repair in repairs.changed.values():
            self.crashes.failures.forgive(repair.node)

    def follow(self, jobs: Jobs, events: list[Event], writes: Writes) -> None:
        self._symptoms.follow(jobs.scheduler, events)
        for fault in self.crashes.follow(jobs, events, writes):
            self.report_fault(fault)

    def act(self, repairs: Repairs, writes: Writes) -> None:
        self._faults.clear()
        if self.settings.checks and (repairs is not self._repairs or writes.nodes):
            self._checker.watch(name for name, node in repairs.nodes.items() if node.state is NodeState.READY)
        self._repairs = repairs
        wanted = {_key(repair): repair for repair in repairs.values()}
        for key in self._awaited.keys() - wanted.keys():
            del self._awaited[key]
            with suppress(OSError):
                (self._folder / key).unlink()
        for key, repair in wanted.items():
            if key not in self._awaited:
                self._begin(repairs, repair)
        self._report_stuck_gangs(repairs.scheduler.now)

    def wake_at(self, repairs: Repairs) -> int | None:
        times = *(r.deadline for r in repairs.values()), *self._symptoms.deadlines(), *repairs.windows.edges().values()
        return min((time for time in times if time and time > repairs.scheduler.now), default=None)

    def _facts(self, repairs: Repairs, repair: Repair) -> Facts:
        node, waiting = repairs.scheduler.nodes.get(repair.node), repair.step is Step.WAITING
        # A node that holds only jobs which will not die counts as empty, since a repair may end them.
        stuck = set(self._symptoms.stuck(repairs.scheduler.now))
        well = {
            "check": self._checker.passes(repair.node),
            "node": self._symptoms.symptom(repairs, repair.node) is None,
            "stuck": node is not None and all(attempt.staying for attempt in node.attempts),
        }
        return Facts(
            now=repairs.scheduler.now,
            runner=self._runner,
            exists=node is not None,
            empty=node is not None and stuck.issuperset(node.attempts),
            attended=repairs.scheduler.paused is not None or repairs.is_attended(repair.node),
            may_leave=waiting and repairs.may_leave(repair.node, self.settings),
            cleared=well.get(repair.source, False),
            repairs_today=repairs.count_today(repair.node),
            absent=self._absent(repairs, repair.node),
            result=self._awaited.get(_key(repair)),
        )

    def _absent(self, repairs: Repairs, name: str) -> str | None:
        if name in repairs.nodes and repairs.nodes[name].state is NodeState.DOWN:
            return "the node is down"
        if name in repairs.nodes and (left := repairs.scheduler.nodes[name].attempts):
            return f"job {next(iter(left)).job.id} will not die"
        return self._symptoms.symptom(repairs, name)

    def _begin(self, repairs: Repairs, repair: Repair) -> None:
        key = _key(repair)
        if repair.step is Step.REPAIRING and repair.runner == self._runner:
            self._in_background(key, partial(self._repair, repair, (repair.deadline or 0) - repairs.scheduler.now))
        elif repair.step is Step.CHECKING and self._absent(repairs, repair.node) is None:
            self._in_background(key, partial(self._checker.check_now, repair.node))
        elif repair.step is Step.ESCALATED and not repair.told:
            self._awaited[key] = None
            self._escalate(repairs, repair, done=partial(self._finish, key, None))

    def _in_background(self, key: str, work: Callable[[], str | None]) -> None:
        self._awaited[key] = None
        threading.Thread(target=lambda: self._finish(key, work()), name="repair", daemon=True).start()

    def _finish(self, key: str, problem: str | None) -> None:
        if key in self._awaited:
            self._awaited[key] = Result(problem and printable(problem))
            self.wake()

    def _repair(self, repair: Repair, time_left: int) -> str | None:
        if self.settings.repair is None:
            return "there is no health.repair command any more"
        command = Command(self.settings.repair.command, self.settings.folder, time_left, repair.node, repair.cause)
        problem = command.run_once(self._folder / _key(repair))
        return problem and f"the repair command {problem}"

    def _escalate(self, repairs: Repairs, repair: Repair, done: Callable[[], None]) -> None:
        waiting = sum(other.step is Step.WAITING for other in repairs.values())
        after = f"After {count(repair.tries, 'repair')}, " if repair.tries else "No repair was tried: "
        text = (
            f"Node {repair.node} needs a person. Cause: {repair.cause}. {after}{repair.problem}. "
            + (f"Also sick, and held back by health.max_out: {count(waiting, 'node')}. " if waiting else "")
            + f"Once it is well, run `fairgpu node resume {repair.node}`."
        )
        fields = {"node": repair.node, "cause": repair.cause, "problem": repair.problem}
        log.error("node needs a person", extra={"fields": fields | {"remedy": f"fairgpu node resume {repair.node}"}})
        self.notify("node needs a person", text, fields, done)

    def _report_stuck_gangs(self, now: int) -> None:
        stuck = {attempt.job.id: list(attempt.slots) for attempt in self._symptoms.stuck(now) if len(attempt.slots) > 1}
        for job in stuck.keys() - self._stuck_gangs:
            log.error("job will not die", extra={"fields": {"job": job, "nodes": stuck[job]}})
            text = (
                f"Job {job} will not die, and holds GPUs on {count(len(stuck[job]), 'node')}. See `fairgpu why {job}`."
            )
            self.notify("job will not die", text, {"job": job, "nodes": stuck[job]}, None)
        self._stuck_gangs = set(stuck)


def _key(repair: Repair) -> str:
    """A name for this step of this try. It includes a time, so that no other database would use it either."""
    return f"{repair.id}-{repair.found}-{repair.tries}-{repair.step}"
