"""The health of nodes, as part of the controller's step. It decides before the commit, and acts only after it.

What other threads tell it is kept here, apart from the lab, until a commit has taken it in.
"""

import logging
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from fairgpu.controller.lab import Lab
from fairgpu.controller.outbox import Outbox
from fairgpu.core.model import Event, NodeState
from fairgpu.executors.base import Observation
from fairgpu.health import maintenance, repairs
from fairgpu.health import repair_rules as rules
from fairgpu.health.checks import Checker
from fairgpu.health.commands import Command
from fairgpu.health.crashes import Crashes
from fairgpu.health.faults import Fault
from fairgpu.health.repair_rules import Facts, Repair, Result, Step
from fairgpu.health.settings import Settings
from fairgpu.health.symptoms import Symptoms
from fairgpu.store.records import Writes
from fairgpu.telemetry.outsiders import Intruders
from fairgpu.text import printable
from fairgpu.units import count

log = logging.getLogger("fairgpu")


class Health:
    def __init__(self, settings: Settings, folder: Path, must_lead: Callable[[], None]) -> None:
        """`folder` keeps the records of repair commands that are running."""
        self.webhook = Outbox(settings.webhook)
        self.wake: Callable[[], object] = lambda: None  # asks for a step
        self._settings, self._folder, self._runner = settings, folder, f"{socket.gethostname()}:{folder}"
        self._checker = Checker(settings, self.report_fault, lambda: self.wake(), must_lead)
        self._symptoms, self._crashes = Symptoms(settings), Crashes(settings.failing_users)
        self.intruders = Intruders(self._crashes)
        self._reported: deque[Fault] = deque()
        self._faults: dict[Fault, None] = {}  # those of them that this step takes in
        self._awaited: dict[str, Result | None] = {}  # what each repair waits for; None until it is done
        self._stuck_gangs: set[int] = set()
        self._lab: Lab | None = None

    def report_fault(self, fault: Fault) -> None:
        """From any thread."""
        self._reported.append(fault)
        self.wake()

    def close(self) -> None:
        """Commands that are running carry on, until their timeouts at most."""
        self._checker.close()
        self.webhook.close()

    # The step, in order

    def observe(self, observations: Iterable[Observation]) -> None:
        self._symptoms.observe(observations)
        self.intruders.observe(observations)
        while self._reported:
            self._faults[self._reported.popleft()] = None

    def strike(self, lab: Lab) -> None:
        """This comes before the news of attempts, so that a crash in the same step is put down to the fault."""
        self.intruders.note_holders(lab)
        for fault in self._faults:
            if fault.fatal:
                self._crashes.strike(lab, fault)

    def decide(self, lab: Lab) -> None:
        self.intruders.decide(lab)
        for repair in lab.writes.repairs.values():
            if repair.step is Step.RESUMED:
                self._symptoms.accept(repair.node)
        for fault in (*self._faults, *self._symptoms.faults(lab)):
            repairs.open_for(lab, fault, self._symptoms.gpus(fault.node))
        # Those that are out come first, since they may make room. Then the gravest.
        for repair in sorted(lab.repairs.values(), key=lambda r: (r.drained is None, not r.fatal, r.id)):
            while (moved := rules.advance(repair, self._facts(lab, repair), self._settings.repair)) != repair:
                repairs.save(lab, repair := moved)
                if repair.ended is not None:
                    break

    def follow(self, lab: Lab, events: list[Event], writes: Writes) -> None:
        self._symptoms.follow(lab, events)
        for repair in writes.repairs.values():
            self._crashes.failures.forgive(repair.node)
        for fault in self._crashes.follow(lab, events, writes):
            self.report_fault(fault)

    def act(self, lab: Lab, writes: Writes) -> None:
        self._faults.clear()
        if self._settings.checks and (lab is not self._lab or writes.nodes):
            self._checker.watch(name for name, node in lab.nodes.items() if node.state is NodeState.READY)
        self._lab = lab
        wanted = {_key(repair): repair for repair in lab.repairs.values()}
        for key in self._awaited.keys() - wanted.keys():
            del self._awaited[key]
            with suppress(OSError):
                (self._folder / key).unlink()
        for key, repair in wanted.items():
            if key not in self._awaited:
                self._begin(lab, repair)
        self._tell_of_stuck_gangs(lab)

    def wake_at(self, lab: Lab) -> int | None:
        times = (*(r.deadline for r in lab.repairs.values()), *self._symptoms.deadlines())
        return min((t for t in (*times, *maintenance.edges(lab).values()) if t and t > lab.scheduler.now), default=None)

    # Deciding

    def _facts(self, lab: Lab, repair: Repair) -> Facts:
        node, waiting = lab.scheduler.nodes.get(repair.node), repair.step is Step.WAITING
        absent = self._absent(lab, repair.node)
        well = {
            "check": self._checker.passes(repair.node),
            "node": self._symptoms.complaint(lab, repair.node) is None,
            "stuck": node is not None and all(attempt.notice is None for attempt in node.attempts),
        }
        return Facts(
            now=lab.scheduler.now,
            runner=self._runner,
            exists=node is not None,
            empty=node is not None and set(self._symptoms.stuck(lab)).issuperset(node.attempts),  # a repair may help
            in_hand=lab.scheduler.paused is not None or repairs.in_hand(lab, repair.node),
            may_leave=waiting and repairs.may_leave(lab, repair.node, self._settings),
            cleared=well.get(repair.source, False),
            repairs_today=repairs.today(lab, repair.node),
            absent=absent,
            result=self._awaited.get(_key(repair)),
        )

    def _absent(self, lab: Lab, name: str) -> str | None:
        if name in lab.nodes and lab.nodes[name].state is NodeState.DOWN:
            return "the node is down"
        if name in lab.nodes and (left := lab.scheduler.nodes[name].attempts):
            return f"job {next(iter(left)).job.id} will not die"
        return self._symptoms.complaint(lab, name)

    # Acting

    def _begin(self, lab: Lab, repair: Repair) -> None:
        key = _key(repair)
        if repair.step is Step.REPAIRING and repair.runner == self._runner:
            self._in_background(key, partial(self._repair, repair, (repair.deadline or 0) - lab.scheduler.now))
        elif repair.step is Step.CHECKING and self._absent(lab, repair.node) is None:
            self._in_background(key, partial(self._checker.check_now, repair.node))
        elif repair.step is Step.ESCALATED and not repair.told:
            self._awaited[key] = None
            self._call_a_person(lab, repair, done=partial(self._finish, key, None))

    def _in_background(self, key: str, work: Callable[[], str | None]) -> None:
        self._awaited[key] = None
        threading.Thread(target=lambda: self._finish(key, work()), name="repair", daemon=True).start()

    def _finish(self, key: str, problem: str | None) -> None:
        if key in self._awaited:
            self._awaited[key] = Result(problem and printable(problem))
            self.wake()

    def _repair(self, repair: Repair, time_left: int) -> str | None:
        if self._settings.repair is None:
            return "there is no health.repair command any more"
        command = Command(self._settings.repair.command, self._settings.folder, time_left, repair.node, repair.cause)
        problem = command.run_once(self._folder / _key(repair))
        return problem and f"the repair command {problem}"

    def _call_a_person(self, lab: Lab, repair: Repair, done: Callable[[], None]) -> None:
        waiting = sum(other.step is Step.WAITING for other in lab.repairs.values())
        after = f"After {count(repair.tries, 'repair')}, " if repair.tries else "No repair was tried: "
        text = (
            f"Node {repair.node} needs a person. Cause: {repair.cause}. {after}{repair.problem}. "
            + (f"Also sick, and held back by health.max_out: {count(waiting, 'node')}. " if waiting else "")
            + f"Once it is well, run `fairgpu node resume {repair.node}`."
        )
        fields = {"node": repair.node, "cause": repair.cause, "problem": repair.problem}
        log.error("node needs a person", extra={"fields": fields | {"remedy": f"fairgpu node resume {repair.node}"}})
        self.webhook.send("node needs a person", text, fields, done)

    def _tell_of_stuck_gangs(self, lab: Lab) -> None:
        stuck = {attempt.job.id: list(attempt.slots) for attempt in self._symptoms.stuck(lab) if len(attempt.slots) > 1}
        for job in stuck.keys() - self._stuck_gangs:
            log.error("job will not die", extra={"fields": {"job": job, "nodes": stuck[job]}})
            text = (
                f"Job {job} will not die, and holds GPUs on {count(len(stuck[job]), 'node')}. See `fairgpu why {job}`."
            )
            self.webhook.send("job will not die", text, {"job": job, "nodes": stuck[job]})
        self._stuck_gangs = set(stuck)


def _key(repair: Repair) -> str:
    """A name for this step of this try, that no other database would use either."""
    return f"{repair.id}-{repair.found}-{repair.tries}-{repair.step}"
