"""The seven guarantees, judged at each commit, reply and instruction from the machines' books and the raw tables.

Each complaint begins with the number of its guarantee, or with "unsaved".
"""

import json
from collections import defaultdict

from tests.faults.simulation import losses
from tests.faults.simulation.machines import label
from tests.faults.simulation.promises import Promises
from tests.faults.simulation.stored import Stored, usage
from tests.faults.simulation.world import DAWDLE, require

_ATTEMPTS = """
    SELECT a.*, j.nodes, j.gpus, j.fraction, j.timeout, j.array_id, j.after, j.held
    FROM attempts a JOIN jobs j ON j.id = a.job
"""


class Guarantees:
    def __init__(self, world, database, machines):
        self.world, self.database, self.machines = world, database, machines
        self.faulty = set()  # servers, and the nodes of which they have heard a fatal fault
        self._asked = set()
        self._acknowledged = {}  # ids by name
        self._live = {}  # attempts' rows
        self._over = set()
        self._preempted = defaultdict(list)  # Each job's processes that had run, with the times of their notices.
        self._promises = Promises(world)
        self._stored = None  # by the last commit
        self._commits = self._last_event = 0
        self._time = self._offset = self._boot = None  # of the last commit
        self._leaps = []  # when the servers' time moved against true time, and how far
        self._checked = None

    # What people ask and hear

    def asked(self, call):
        self._asked.add((call.kind, call.target))

    def acknowledged(self, call, result):
        if call.kind == "submit":
            stored = self._submitted_as(call.target)
            require(stored == [result], f"1: {call.target} was acknowledged as {result}, and is stored as {stored}")
            require(self._acknowledged.setdefault(call.target, result) == result, f"1: {call.target} has two ids")
            self.world.saw("retry met its key", sum(call.tries) > 1)
        elif call.kind == "cancel":
            query = "SELECT id FROM jobs WHERE ?1 IN (id, array_id) AND NOT cancelled AND ended IS NULL"
            revived = self.faulty  # a pardon may bring back a job that had ended
            require(revived or not self.database.rows(query, call.target), f"1: {call.text} is not on disk")

    def refused(self, call):
        if call.kind == "submit" and not any(call.tries):
            require(not self._submitted_as(call.target), f"1: {call.target} was refused, and yet is stored")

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

    def _any_leap(self, since):
        return any(at >= since for at, _ in self._leaps)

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
            self._promises.time_stood_still(max(self._offset - server.offset, 0))
        self._commits, self._time, self._offset, self._boot = commits, time, server.offset, server.boot
        before, self._stored = self._stored, Stored(self.database, time, self._read_events(server))
        self._judge_attempts(server, before)
        self._promises.committed(self._stored, [row for _, row in self._live.values()])
        for event in self._stored.events:
            if event["kind"] == "job held for not saving" and not self._leaps:
                losses.judge_hold(self.world, event["job"], self._preempted[event["job"]])

    def _read_events(self, server):
        events = self.database.rows("SELECT * FROM events WHERE id > ?", self._last_event)
        for event in events:
            self._last_event = event["id"]
            self.world.saw(event["kind"])
            self.world.say(f"{server}: commits: {event['kind']} {event['job'] or ''} {event['details']}")
        return events

    def _judge_attempts(self, server, last_commit):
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
                if row["cause"] == "preempted" and row["contract"] and not (row["demoted"] or self._any_leap(began)):
                    losses.judge_preemption(self.world, row, self.machines.processes[id], last_commit, self._stored)
            if before and row["saved"] != before["saved"]:
                losses.judge_save(row, before, self.machines.processes[id], self._offset)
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
        if cause == "preempted" and process and process.since is not None:
            self._preempted[row["job"]].append((process, self.world.now))
        self.world.saw(f"notice: {cause}")
        self.world.saw("funded work preempted", cause == "preempted" and row["contract"])

    def _judge_end(self, row, began):
        id = row["job"], row["number"]
        process, name = self.machines.processes.get(id), label(id)
        require(process and process.end is not None, f"2: the GPUs of {name} are freed before it is gone")
        require(row["exit_code"] == process.status, f"5: {name} exited with {process.status}, not {row['exit_code']}")
        if process.done:
            outcomes = ["completed"]
        elif process.noticed:
            outcomes = [row["cause"]]
        elif process.status == 0:
            outcomes = ["completed"]
        else:
            outcomes = [row["cause"] or "lost"] if process.status is None else ["failed", "lost"]
        require(row["outcome"] in outcomes, f"5: {name} counts as {row['outcome']}, not {outcomes}")
        if not self._any_leap(began):
            true_end = max(process.end + self._offset, row["demoted"] or 0)
            error = row["ended"] - true_end
            require(0 <= error <= 2 * DAWDLE, f"6: {name} is charged for {error} ms more than it held its GPUs")
        self.world.saw("beat its notice", row["notice"] is not None and not process.noticed)
        self.world.saw("demoted to spare work", row["demoted"])
        self.world.saw("done in its grace", process.done and process.noticed)

    # Steps

    def stepped(self, server):
        """After each step of the leader that did not fail."""
        self._promises.stepped()
        lab = server.controller.lab
        if self._checked != (lab, self._commits):
            self.world.saw("reservation outlived a rebuild", self._promises.of and self._checked[0] is not lab)
            self._checked = lab, self._commits
            self._judge_usage(lab.scheduler)
            stored = [id for (id,) in self.database.rows("SELECT id FROM jobs WHERE reservation NOT NULL ORDER BY id")]
            known = sorted(job.id for job in lab.scheduler.jobs.values() if job.reservation)
            require(known == stored, f"7: jobs {stored} have reservations, but {server} knows of {known}")

    def _judge_usage(self, scheduler):
        sums = usage(self.database, scheduler.now)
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
            successes = sum(process.done or (process.status == 0 and not process.noticed) for process in ours)
            wanted = int(job["state"] == "succeeded")
            require(successes == wanted, f"5: job {job['id']} is {job['state']}, and ran to success {successes} times")
            self.world.saw(f"job {job['state']}")
        require(not self.database.rows("SELECT job FROM contexts"), "an environment has outlived its job")
