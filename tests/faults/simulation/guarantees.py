"""The seven guarantees, judged at each commit, reply and instruction from the machines' books and the raw tables.

Each complaint begins with the number of its guarantee.
"""

import json
from collections import Counter
from typing import NamedTuple

from fairgpu.units import WHOLE
from tests.faults.simulation.machines import label
from tests.faults.simulation.world import DAWDLE, POLICY, require

_ATTEMPTS = """
    SELECT a.*, j.nodes, j.gpus, j.fraction, j.timeout, j.array_id, j.after, j.held
    FROM attempts a JOIN jobs j ON j.id = a.job
"""
_USAGE = f"""
    SELECT a.pool, a.budget, sum(j.nodes * (j.gpus * {WHOLE} + j.fraction)
        * max(coalesce(a.demoted, a.ended, ?1) - max(a.started, ?1 - {POLICY.window}), 0))
    FROM attempts a JOIN jobs j ON j.id = a.job WHERE a.contract > 0 GROUP BY 1, 2
"""
# After these a reservation may rightly move or go.
_UPSETS = ("budgets changed", "job updated")
_HANDOVERS = 8  # between a reservation and the start: steps, starts and stops that may each dawdle


class Promise(NamedTuple):
    made: int  # by true time
    wait: int  # until it was due
    attempts: int
    pool: str
    nodes: tuple = ()  # those that it has now


class Guarantees:
    def __init__(self, world, database, machines):
        self.world, self.database, self.machines = world, database, machines
        self.faulty = set()  # servers, and the nodes of which they have heard a fatal fault
        self._asked = set()
        self._acknowledged = {}  # ids by name
        self._live = {}  # attempts' rows
        self._over = set()
        self._promises = {}  # by job
        self._commits = self._last_event = self._last_node_state = self._last_job = 0
        self._time = self._offset = self._boot = None  # of the last commit
        self._leaps = []  # when the servers' time moved against true time, and how far
        self._checked = None

    # What people ask and hear

    def asked(self, errand):
        self._asked.add((errand.kind, errand.target))

    def acknowledged(self, errand, result):
        if errand.kind == "submit":
            stored = self._submitted_as(errand.target)
            require(stored == [result], f"1: {errand.target} was acknowledged as {result}, and is stored as {stored}")
            require(self._acknowledged.setdefault(errand.target, result) == result, f"1: {errand.target} has two ids")
            self.world.saw("retry met its key", sum(errand.tries) > 1)
        elif errand.kind == "cancel":
            query = "SELECT id FROM jobs WHERE ?1 IN (id, array_id) AND NOT cancelled AND ended IS NULL"
            revived = self.faulty  # a pardon may bring back a job that had ended
            require(revived or not self.database.rows(query, errand.target), f"1: {errand.text} is not on disk")

    def refused(self, errand):
        if errand.kind == "submit" and not any(errand.tries):
            require(not self._submitted_as(errand.target), f"1: {errand.target} was refused, and yet is stored")

    def _submitted_as(self, name):
        return [
            id for (id,) in self.database.rows("SELECT DISTINCT coalesce(array_id, id) FROM jobs WHERE name = ?", name)
        ]

    # What executors are told

    def started(self, server, launch):
        row, name = self._row(launch), label(launch.id)
        committed = tuple(json.loads(row["handles"])) if row["handles"] else None
        require(launch.handles in (None, committed), f"3: {name} is started with handles that are not committed")
        if server.replaced:
            self.world.saw("deposed leader gave an instruction")
        else:
            require(launch.handles == committed, f"3: {name} would be prepared a second time")
            require(row["notice"] is None and row["ended"] is None, f"3: {name} is started after its notice or end")

    def stopped(self, launch):
        require(self._row(launch)["notice"] is not None, f"5: {label(launch.id)} is stopped before that is committed")

    def forgotten(self, id):
        require(self.has_ended(id), f"5: {label(id)} is forgotten before its exit status is committed")

    def has_ended(self, id):
        return id in self._over

    def _row(self, launch):
        row = self.database.row("SELECT * FROM attempts WHERE job = ? AND number = ?", *launch.id)
        require(row, f"3: the executor hears of {label(launch.id)} before it is committed")
        slots = {node: tuple(gpus) for node, gpus in json.loads(row["slots"]).items()}
        require(slots == launch.slots, f"3: {label(launch.id)} is committed on {slots}, not {launch.slots}")
        return row

    # Time

    def clock_started(self, server):
        now = server.clock.now()
        server.offset = now - self.world.now
        if self._time is not None:
            require(now >= self._time, f"time: {server} begins {self._time - now} ms before the last commit")
            require(server.boot is not self._boot or server.offset == self._offset, "time: a restart made it jump")

    def _leapt(self, since):
        """How far time was put forward. Across a change of boot, only the date tells how long has passed."""
        return sum(max(leap, 0) for at, leap in self._leaps if at >= since)

    # Commits

    def committed(self, server, is_leader):
        commits, time = self.database.row("SELECT commits, time FROM server")
        if commits == self._commits:
            return
        require(is_leader, f"fence: {server} committed after it was deposed")
        require(time == self.world.now + server.offset, f"time: the clock of {server} has jumped")
        if self._offset not in (None, server.offset):
            self._leaps.append((self.world.now, server.offset - self._offset))
            self.world.saw("time leapt at a change of boot")
            self._promises.clear()
        self._commits, self._time, self._offset, self._boot = commits, time, server.offset, server.boot
        upset = self._read_events(server)
        self._judge_attempts(server)
        self._judge_reservations(upset, server.controller.lab.scheduler)

    def _read_events(self, server):
        events = self.database.rows("SELECT * FROM events WHERE id > ?", self._last_event)
        for event in events:
            self._last_event = event["id"]
            self.world.saw(event["kind"])
            self.world.say(f"{server}: commits: {event['kind']} {event['job'] or ''} {event['details']}")
        newest = self.database.row(
            "SELECT (SELECT max(id) FROM node_states), (SELECT max(id) FROM jobs WHERE priority > 0)"
        )
        before, (self._last_node_state, self._last_job) = (self._last_node_state, self._last_job), newest
        closing = self.database.rows("SELECT id FROM windows WHERE ends > ?", self._time)
        return closing or tuple(newest) != before or any(event["kind"] in _UPSETS for event in events)

    def _judge_attempts(self, server):
        ours = ",".join(str(job) for job, _ in self._live)
        rows = self.database.rows(f"{_ATTEMPTS} WHERE a.ended IS NULL OR a.job IN ({ours}) ORDER BY a.ended IS NULL")
        for row in rows:
            id = row["job"], row["number"]
            if id in self._over:
                require(row["ended"] is not None, f"3: {label(id)} has come back to life")
                continue
            if id not in self._live:
                self._judge_start(row)
            began, before = self._live.get(id, (self.world.now, None))
            self._live[id] = began, row
            if row["notice"] is not None and (before is None or before["notice"] is None):
                self._judge_notice(server, row, began)
            if row["ended"] is not None:
                self._judge_end(row, began)
                self._over.add(id)
                del self._live[id]

    def _judge_start(self, row):
        job, saw = row["job"], self.world.saw
        counts = [len(set(gpus)) for gpus in json.loads(row["slots"]).values()]
        whole = [1 if row["fraction"] else row["gpus"]] * row["nodes"]
        require(counts == whole, f"3: job {job} gets {counts} GPUs, not {whole}")
        require(row["started"] == self._time, f"6: job {job} is not charged from its start")
        require(not row["held"], f"job {job} starts though it is held")
        for need in json.loads(row["after"] or "[]"):
            others = self.database.rows("SELECT * FROM jobs WHERE ?1 IN (id, array_id)", int(need.split(":")[-1]))
            met = all(self.faulty or o["ended"] if ":" in need else o["state"] == "succeeded" for o in others)
            require(met, f"job {job} starts before its dependency {need} is met")
            saw("started after a dependency")
        if row["array_id"]:
            (limit,) = self.database.row("SELECT at_once FROM arrays WHERE id = ?", row["array_id"])
            others = sum(other["array_id"] == row["array_id"] for _, other in self._live.values())
            require(limit is None or others < limit, f"job {job} starts beyond its array's limit")
            saw("array at its limit", others + 1 == limit)
        saw("gang started", row["nodes"] > 1)
        saw("spare work started", not row["contract"])
        saw("debug lane used", row["debug"])
        saw("started again", row["number"] > 1)
        first = self.database.row("SELECT pool FROM attempts WHERE job = ? AND number = 1", job)
        saw("changed pools", first["pool"] != row["pool"])

    def _judge_notice(self, server, row, began):
        id, cause, nodes = (row["job"], row["number"]), row["cause"], list(json.loads(row["slots"]))
        process = self.machines.processes.get(id)
        ran = self.world.now - process.since + self._leapt(began) if process and process.since is not None else 0
        unprotected = ran >= row["contract"]
        justified = {
            "preempted": unprotected,
            "drained": unprotected or any(("force", node) in self._asked for node in nodes),
            "cancelled": any(("cancel", target) in self._asked for target in (row["job"], row["array_id"])),
            "timeout": row["timeout"] is not None and ran >= row["timeout"],
            "lost": any(node in server.executor.bad_nodes or (server, node) in self.faulty for node in nodes),
        }
        require(justified[cause], f"4: {label(id)} is {cause} after {ran} ms, with {row['contract']} ms promised")
        self.world.saw(f"notice: {cause}")
        self.world.saw("funded work preempted", cause == "preempted" and row["contract"])

    def _judge_end(self, row, began):
        id = row["job"], row["number"]
        process, name = self.machines.processes.get(id), label(id)
        require(process and process.end is not None, f"2: the GPUs of {name} are freed before it is gone")
        require(row["exit_code"] == process.status, f"5: {name} exited with {process.status}, not {row['exit_code']}")
        if process.noticed:
            outcomes = [row["cause"]]
        elif process.status == 0:
            outcomes = ["completed"]
        else:
            outcomes = [row["cause"] or "lost"] if process.status is None else ["failed", "lost"]
        require(row["outcome"] in outcomes, f"5: {name} counts as {row['outcome']}, not {outcomes}")
        if not any(at >= began for at, _ in self._leaps):
            true_end = max(process.end + self._offset, row["demoted"] or 0)
            error = row["ended"] - true_end
            require(0 <= error <= 2 * DAWDLE, f"6: {name} is charged for {error} ms more than it held its GPUs")
        self.world.saw("beat its notice", row["notice"] is not None and not process.noticed)
        self.world.saw("demoted to spare work", row["demoted"])

    def _judge_reservations(self, upset, scheduler):
        jobs = self.database.rows(
            "SELECT *, (SELECT count(*) FROM attempts WHERE job = id) AS attempts FROM jobs WHERE ended IS NULL"
        )
        promises, self._promises = self._promises, {}
        for job in jobs:
            id, promise = job["id"], promises.get(job["id"])
            if promise and job["attempts"] > promise.attempts:
                self.world.saw("reservation kept", self.world.now - promise.made > POLICY.max_grace)
            elif promise and job["pool"] != promise.pool and not _can_fund(scheduler, promise.pool, id):
                pass  # it lost its funding there, though it has some in another pool
            elif promise and not job["reservation"] and any(_inherits(other, job) for other in jobs):
                pass  # perhaps long after it was submitted, as when its array's limit lets it through
            elif promise and not job["reservation"] and not _in_service(scheduler, promise.nodes):
                pass  # perhaps for a while, since a pause puts off the plan
            elif promise and not upset and job["funded"] and not job["held"]:
                require(job["reservation"], f"7: job {id} has lost its reservation")
                self._promises[id] = promise
            if job["reservation"]:
                due = json.loads(job["reservation"])["due"]
                require(due <= self._time + POLICY.max_min_runtime, f"7: job {id} is promised too late a start")
                if job["funded"]:
                    # After a leap `due` is past, but an attempt that had yet to run still gets its minimum runtime.
                    leapt = self._leaps and self._leaps[-1][0] == self.world.now
                    wait = POLICY.max_min_runtime if leapt else max(due - self._time, 0)
                    made = Promise(self.world.now, wait, job["attempts"], job["pool"])
                    nodes = tuple(json.loads(job["reservation"])["nodes"])
                    self._promises[id] = self._promises.get(id, made)._replace(nodes=nodes)

    # Steps

    def stepped(self, server):
        """After each step of the leader that did not fail."""
        for job, promise in self._promises.items():
            waited = self.world.now - promise.made - self.world.delayed_since(promise.made)
            limit = promise.wait + POLICY.max_grace + _HANDOVERS * DAWDLE
            require(
                waited <= limit, f"7: job {job} has waited {waited} ms, faults apart, and was due in {promise.wait}"
            )
        lab = server.controller.lab
        if self._checked != (lab, self._commits):
            self.world.saw("reservation outlived a rebuild", self._promises and self._checked[0] is not lab)
            self._checked = lab, self._commits
            self._judge_usage(lab.scheduler)
            stored = [id for (id,) in self.database.rows("SELECT id FROM jobs WHERE reservation NOT NULL ORDER BY id")]
            known = sorted(job.id for job in lab.scheduler.jobs.values() if job.reservation)
            require(known == stored, f"7: jobs {stored} have reservations, but {server} knows of {known}")

    def _judge_usage(self, scheduler):
        sums = Counter()
        for pool, path, used in self.database.rows(_USAGE, scheduler.now):
            for budget in {path, path.partition("/")[0]}:
                sums[pool, budget] += used
        for name, pool in scheduler.pools.items():
            for budget in scheduler.tree:
                used, summed = pool.ledger.budget(budget.path).used.total(scheduler.now), sums[name, budget.path]
                require(used == summed, f"6: {budget.path} has used {used} of {name}, but its attempts {summed}")

    # The end

    def all_is_over(self):
        for name, id in self._acknowledged.items():
            require(self._submitted_as(name) == [id], f"1: {name} was acknowledged as {id}, and is lost or doubled")
        for id, process in self.machines.processes.items():
            require(not process.holds_gpus and id in self._over, f"2: {label(id)} is left over")
        for job in self.database.rows("SELECT * FROM jobs"):
            ours = [process for id, process in self.machines.processes.items() if id.job == job["id"]]
            successes = sum(process.status == 0 and not process.noticed for process in ours)
            wanted = int(job["state"] == "succeeded")
            require(successes == wanted, f"5: job {job['id']} is {job['state']}, and ran to success {successes} times")
            self.world.saw(f"job {job['state']}")
        require(not self.database.rows("SELECT job FROM contexts"), "an environment has outlived its job")


def _can_fund(scheduler, pool, job):
    return scheduler.pools[pool].ledger.can_fund(scheduler.jobs[job].request)


def _inherits(heir, job):
    is_alike = all(heir[column] == job[column] for column in ("owner", "budget", "nodes", "gpus"))
    return is_alike and heir["priority"] > job["priority"] and (heir["reservation"] or heir["state"] == "starting")


def _in_service(scheduler, names):
    return all(name in scheduler.nodes and scheduler.nodes[name].state == "ready" for name in names)
