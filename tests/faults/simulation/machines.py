"""What really runs, in books that owe nothing to the scheduler's, and the executor through which a server sees it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from fairgpu.executors.base import (
    Ended,
    Launch,
    NodeGone,
    NodeSeen,
    Paused,
    Prepared,
    Running,
    Saved,
    SavesAtNotice,
    Stalled,
)
from fairgpu.units import SECOND, WHOLE
from tests.faults.simulation.programs import DECLARES_NOTICE, SAYS_NOTICE, TAKES_IT_BACK, Program
from tests.faults.simulation.world import require
from tests.support.launches import changed

CPUS = 8
FORGETFUL = 3  # Later attempts keep all their work, so that every job can finish.


def _node(name, pool, gpus):
    return NodeSeen(name, pool, tuple(f"{name}-{index}" for index in range(gpus)), CPUS, 1 << 30)


@dataclass
class Process:
    """All the ranks of one attempt."""

    launch: Launch
    handles: tuple[str, ...] | None = None
    launched: bool = False
    since: int | None = None  # when all ranks ran
    stopping: bool = False
    noticed: bool = False
    end: int | None = None
    status: int | None = None
    done: bool = False
    saves: list[int] = field(default_factory=list)  # It saved at these times.
    said_notice: bool | None = None
    took_it_back: int | None = None

    @cached_property
    def program(self):
        return Program.of(self.launch.payload.command)

    @property
    def nodes(self):
        return set(self.launch.slots)

    @property
    def saves_at_notice(self):
        return self.said_notice or self.program.habit == DECLARES_NOTICE

    @property
    def lines(self):
        return self.saves if self.program.prints_lines else []

    def unsaved(self, now, doubt=0):
        """Saves in the last `doubt` do not count."""
        return now - max([self.since, *(at for at in self.saves if at <= now - doubt)])

    @property
    def holds_gpus(self):
        return self.launched and self.end is None


def label(id):
    return f"{id[0]}.{id[1]}"


class Machines:
    def __init__(self, world):
        self.world = world
        cluster = [_node("p0", "p", 2), _node("p1", "p", 2), _node("p2", "p", 2), _node("q0", "q", 2)]
        self.nodes = {node.name: node for node in (cluster if world.is_cluster else [_node("host", "p", 4)])}
        self.trouble = {}  # by node
        self.processes = {}  # by attempt
        self.executors = []
        self._work_done = Counter()  # by checkpoint folder

    def sight_of(self, name):
        node, trouble = self.nodes[name], self.trouble.get(name)
        return NodeGone(name) if trouble == "node is removed" else replace(node, down=trouble)

    def is_cut_off(self, process):
        return any(self.trouble.get(name) == "node is cut off" for name in process.launch.slots)

    # What executors ask for

    def start(self, launch):
        process = self._claim(launch)
        if process.launched or process.stopping or process.end is not None:
            return
        if self.world.is_cluster and launch.handles is None:
            process.handles = process.handles or tuple(f"{label(launch.id)}@{name}" for name in launch.slots)
            return
        require(launch.handles == process.handles, f"3: {label(launch.id)} is started with another's handles")
        process.launched = True
        self._check_room(process)
        self.world.say(f"machines: {label(launch.id)} takes {dict(launch.slots)}")
        if any(self.trouble.get(name) in ("node dies", "node is removed") for name in launch.slots):
            self._end(process, None)
        elif self.world.strikes("slow start", label(launch.id)):
            self.world.after(self.world.delay(self.world.between(2, 20), process.nodes), self._run, process)
        else:
            self.world.after(self.world.dice.choice([0, 0, 500]), self._run, process)

    def stop(self, launch):
        process = self._claim(launch)
        if not process.stopping:
            process.stopping = True
            self._give_notice(process)

    def _claim(self, launch):
        process = self.processes.setdefault(launch.id, Process(launch))
        # A budget's name changes when its branch is moved.
        first = changed(process.launch, handles=launch.handles, has_run=launch.has_run, budget=launch.request.budget)
        require(process.since is not None or not launch.has_run, f"3: {label(launch.id)} is said to have run")
        require(first == launch, f"3: {label(launch.id)} was {first}, and is now {launch}")
        return process

    def _check_room(self, new):
        id, live = new.launch.id, [process.launch for process in self.processes.values() if process.holds_gpus]
        require(sum(other.id.job == id.job for other in live) == 1, f"3: job {id.job} runs twice at once")
        sharing = sum(other.folders == new.launch.folders for other in live)
        require(sharing == 1, f"3: {label(id)} shares its checkpoint folder with another job that runs")
        self.world.saw("resubmitted job started", new.launch.first_job)
        for name, gpus in new.launch.slots.items():
            here = [other for other in live if name in other.slots]
            require(sum(other.cpus for other in here) <= CPUS, f"2: {label(id)} overfills the CPUs of {name}")
            for gpu in gpus:
                holders = {label(other.id): other.fraction for other in here if gpu in other.slots[name]}
                require(round(sum(holders.values()) * WHOLE) <= WHOLE, f"2: GPU {gpu} of {name} is held by {holders}")
                self.world.saw("GPU shared", len(holders) > 1)

    # A process's life

    def _run(self, process):
        if process.end is None and not process.noticed:
            process.since = self.world.now
            program = process.program
            left = max(program.work - self._work_done[process.launch.folders], SECOND)
            self.world.after(left, self._finish, process)
            if program.habit in (SAYS_NOTICE, TAKES_IT_BACK):
                process.said_notice = True
            if program.habit == TAKES_IT_BACK:
                self.world.after(program.span, self._take_it_back, process)
            if program.prints_lines or program.declared:
                self.world.after(program.span, self._save, process)
            self._announce(process)

    def _save(self, process):
        program, world = process.program, self.world
        if process.end is None:
            process.saves.append(world.now)
            world.after(
                program.span if program.declared else world.between(0.5, 2 * program.span / SECOND), self._save, process
            )
            if program.prints_lines:
                world.say(f"machines: {label(process.launch.id)} prints that it has saved")
                self._announce(process)

    def _take_it_back(self, process):
        if process.end is None:
            process.said_notice, process.took_it_back = False, self.world.now
            self.world.say(f"machines: {label(process.launch.id)} no longer saves at the notice")
            self._announce(process)

    def _finish(self, process):
        if process.end is None:
            status = process.program.status(process.launch.id.number)
            process.done = process.program.says_done and status == 0
            self._end(process, status)

    def _give_notice(self, process):
        if process.end is not None or process.noticed or self.is_cut_off(process):
            return
        world, grace = self.world, process.launch.grace
        process.noticed = True
        if process.since is None:
            world.saw("stopped before it ran")
            self._end(process, None)
        elif world.strikes("slow stop", label(process.launch.id)):
            world.after(world.delay(world.between(grace, grace + 20), process.nodes), self._end, process, 137)
        else:
            world.after(world.between(0, grace), self._end, process, world.dice.choice([0, 143]))

    def _end(self, process, status):
        if process.end is None:
            process.end, process.status = self.world.now, status
            if process.since is not None:
                keeps_all = (process.saves_at_notice and process.noticed) or process.launch.id.number > FORGETFUL
                lost = 0 if keeps_all else process.unsaved(process.end)
                self._work_done[process.launch.folders] += process.end - process.since - lost
            self.world.say(f"machines: {label(process.launch.id)} is gone, with status {status}")
            self.world.saw("ended while no server watched", not any(e.watches(process) for e in self.executors))
            self._announce(process)

    def _announce(self, process):
        for executor in self.executors:
            if executor.watches(process):
                executor.tell_of(process)

    # Faults

    def lose_a_node(self):
        name = self.world.dice.choice(list(self.nodes))
        for fault in ("node dies", "node is removed", "node is cut off"):
            if name not in self.trouble and self.world.strikes(fault, name):
                self.trouble[name] = fault
                if fault != "node is cut off":
                    self.kill_all_on(name)
                self.world.after(self.world.delay(self.world.between(1, 40), {name}), self._bring_back, name)
                self._announce_node(name)

    def kill_all_on(self, name):
        for process in self.processes.values():
            if process.holds_gpus and name in process.launch.slots:
                self._end(process, None)

    def _bring_back(self, name):
        self.world.say(f"machines: {name} is back")
        del self.trouble[name]
        self._announce_node(name)
        for process in self.processes.values():
            if name in process.launch.slots:
                if process.stopping:
                    self._give_notice(process)
                self._announce(process)

    def _announce_node(self, name):
        for executor in self.executors:
            executor.tell_of_node(name)


class Executor:
    """One server's. Like the real ones, it reports only on attempts that this server has asked about."""

    engine = None

    def __init__(self, machines, server, guarantees):
        self.machines, self.server, self.guarantees, self.world = machines, server, guarantees, machines.world
        self.paused = False
        self.bad_nodes = set()  # as far as its server has heard
        self.watched = set()

    def open(self, report):
        self._to_controller = report
        self.machines.executors.append(self)
        if not self.pause():
            self._list_nodes()

    def close(self):
        if self in self.machines.executors:
            self.machines.executors.remove(self)

    def start(self, launch):
        self.server.instructing()
        self.guarantees.started(self.server, launch)
        self.machines.start(launch)
        self._watch(launch)

    def stop(self, launch, reason):
        self.server.instructing()
        self.guarantees.stopped(launch)
        self.machines.stop(launch)
        self._watch(launch)

    def forget(self, attempt):
        self.server.instructing()
        self.guarantees.forgotten(attempt)
        self.watched.discard(attempt)

    def is_pruned(self, job):
        return False

    def watches(self, process):
        return process.launch.id in self.watched

    def _watch(self, launch):
        self.watched.add(launch.id)
        self.tell_of(self.machines.processes[launch.id])

    # Observations

    def tell_of(self, process):
        id, world = process.launch.id, self.world
        send = partial(self._send, process)
        if self.machines.is_cut_off(process) and process.launched:
            send(lambda: Stalled(id, "its node does not answer"))
            return
        if process.handles and not (process.launched or process.stopping):
            send(lambda: Prepared(id, process.handles))
        # Only news that later news replaces may be lost here. Crashes and failed steps lose the rest.
        if process.since is not None and not (process.end is not None and world.strikes("observation lost")):
            send(lambda: Running(id, (world.now - process.since) / SECOND))
        stamp = len(process.lines)
        last_line = [lambda: Saved(id, stamp, (world.now - process.lines[stamp - 1]) / SECOND)] if stamp else []
        if last_line:
            send(*last_line)
        if process.said_notice is not None:
            send(lambda: SavesAtNotice(id, process.said_notice))
        if process.end is not None:
            ended = Ended(id, process.status, process.noticed, done=process.done)
            send(*last_line, lambda: replace(ended, age=(world.now - process.end) / SECOND))

    def _send(self, process, *news):
        """What is sent together arrives together, as the last `saved` line must with the end."""
        world = self.world
        if world.strikes("observation repeated"):
            world.after(world.between(0, 30), self._deliver, news)
        if world.strikes("observation late"):
            world.after(world.delay(world.between(1, 15), process.nodes), self._deliver, news)
        else:
            self._deliver(news)

    def _deliver(self, news):
        for seen in (observe() for observe in news):
            self.world.saw("observation out of order", isinstance(seen, Running) and self.guarantees.has_ended(seen.id))
            self.world.saw("old line reported", isinstance(seen, Saved) and seen.age > 5)
            self._report(seen)

    def tell_of_node(self, name):
        """Late perhaps, but never out of order: the last word on a node stands."""
        late = self.world.strikes("observation late", name)
        self.world.after(self.world.delay(self.world.between(1, 10), {name}) if late else 0, self._deliver_node, name)

    def _deliver_node(self, name):
        if not self.paused:
            (self.bad_nodes.add if name in self.machines.trouble else self.bad_nodes.discard)(name)
            self._report(self.machines.sight_of(name))

    def pause(self):
        if self.paused or not self.world.is_cluster or not self.world.strikes("executor paused"):
            return False
        self.paused = True
        self._report(Paused("the cluster does not answer"))
        self.world.after(self.world.delay(self.world.between(1, 15)), self._list_nodes)
        return True

    def _list_nodes(self):
        self.paused = False
        for name in self.machines.nodes:
            self._deliver_node(name)
        self._report(Paused(None))

    def _report(self, seen):
        if self.server.alive:
            self._to_controller(seen)
            self.server.wake_soon()
