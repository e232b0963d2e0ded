"""Guarantee 7. A reservation promises a start by its deadline plus the grace.

The promise is broken if the reservation goes, its deadline moves later, or the job is late. Only an exception that
holds at that moment for its own nodes, job or budget excuses that.
"""

import json
from dataclasses import dataclass, field, replace
from math import inf

from tests.faults.simulation.stored import lineage
from tests.faults.simulation.world import DAWDLE, POLICY, require

_DAWDLES = 8  # Between a reservation and the start are steps, starts and stops that may each dawdle.


@dataclass
class Promise:
    job: object  # This is its row at the last commit.
    deadline: int  # This is by the servers' time, and the next two are by true time.
    made: int
    ends: int
    max_gpus: float
    waits: bool  # Its nodes were not cleared at once.
    slowed_by: set = field(default_factory=set)  # Faults on these nodes may hold it up.

    @property
    def nodes(self):
        return json.loads(self.job["reservation"])["nodes"]


class Promises:
    def __init__(self, world):
        self.world = world
        self.of = {}  # by job
        self._stored = None

    def committed(self, stored, live):
        """`live` are the rows of the attempts that hold GPUs."""
        self._stored = stored
        for promise in list(self.of.values()):
            self._follow(promise)
        for job in stored.jobs.values():
            if job["reservation"] and job["funded"]:
                self._note(job, json.loads(job["reservation"]), live)

    def stepped(self):
        for promise in list(self.of.values()):
            late = self.world.now - promise.ends - self.world.delayed_since(promise.made, promise.slowed_by)
            if late > POLICY.max_grace + _DAWDLES * DAWDLE:
                self._excuse(promise, f"is still waiting {late} ms after its deadline, faults apart")

    def time_stood_still(self, span):
        for promise in self.of.values():
            promise.ends += span

    def _follow(self, promise):
        job = self._stored.jobs[promise.job["id"]]
        held = json.loads(job["reservation"] or "null")
        if job["attempts"] > promise.job["attempts"]:
            self._close(promise, "kept")
        elif not held or not job["funded"]:
            self._excuse(promise, "has lost its reservation")
        elif held["deadline"] > promise.deadline and not held["cleared"]:
            self._excuse(promise, f"has its deadline put off by {held['deadline'] - promise.deadline} ms")

    def _note(self, job, held, live):
        stored, now, wait = self._stored, self.world.now, held["deadline"] - self._stored.time
        longest = max(POLICY.max_min_runtime, self.world.policy.unsaved_limit)
        require(wait <= longest, f"7: job {job['id']} is promised too late a start")
        if (promise := self.of.get(job["id"])) is None:
            promise = Promise(job, inf, now, inf, stored.max_gpus(job["budget"]), not held["cleared"])
            self.of[job["id"]] = promise
            self.world.saw("promise made", promise.waits)
        if held["deadline"] < promise.deadline:
            promise.deadline, promise.made, promise.ends = held["deadline"], now, now + max(wait, 0)
        promise.job = job
        promise.slowed_by.update(held["nodes"])
        # Under max_gpus, its budget's work is in its way wherever that runs.
        branch = lineage(job["budget"]) if stored.max_gpus(job["budget"]) < inf else set()
        for attempt in live:
            nodes = json.loads(attempt["slots"]).keys()
            if nodes & held["nodes"] or branch & lineage(attempt["budget"]):
                promise.slowed_by.update(nodes)

    def _excuse(self, promise, breach):
        exception = next((name for name, holds in self._exceptions(promise).items() if holds), None)
        require(exception, f"7: job {promise.job['id']} {breach}")
        self._close(promise, f"excused: {exception}")
        if exception == "handed over" and (heir := self._heir(promise))["reservation"]:
            self.of[heir["id"]] = replace(promise, job=heir)
            self.world.saw("promise made", promise.waits)

    def _close(self, promise, how):
        del self.of[promise.job["id"]]
        self.world.saw(f"promise {how}", promise.waits)

    def _exceptions(self, promise):
        """These are the ones in docs/guarantees.md."""
        stored, old = self._stored, promise.job
        job = stored.jobs[old["id"]]
        gone_by = max(promise.deadline, stored.time) + old["min_runtime"] + POLICY.max_grace
        changed = job["priority"] < old["priority"] or any(job[c] != old[c] for c in ("budget", "min_runtime", "saves"))
        return {
            "withdrawn": job["cancelled"] or stored.noted("job held", job),
            "updated": changed and stored.noted("job updated", job),
            "node out of service": not all(map(stored.is_ready, promise.nodes)),
            "budget cannot pay": not stored.can_pay(job["budget"], old["pool"]),
            "handed over": self._heir(promise),
            "maintenance": stored.maintenance_opens(promise.nodes) <= gone_by,
            "max_gpus lowered": stored.max_gpus(job["budget"]) < promise.max_gpus,
        }

    def _heir(self, promise):
        """The job of the same owner and size, and of a higher priority, that has just got nodes."""
        stored = self._stored
        job = stored.jobs[promise.job["id"]]
        for heir in stored.jobs.values():
            alike = all(heir[c] == job[c] for c in ("owner", "budget", "nodes", "gpus", "fraction", "millicpus"))
            started = any(event["kind"] == "attempt started" and event["job"] == heir["id"] for event in stored.events)
            is_new = started or (heir["reservation"] and heir["id"] not in self.of)
            if alike and is_new and heir["priority"] > job["priority"]:
                return heir
        return None
