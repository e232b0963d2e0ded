"""What one commit left in the tables, read without the store or the scheduler. Times are the servers'."""

import json
from collections import Counter
from functools import cached_property
from math import inf

from fairgpu.units import HOUR, WHOLE
from tests.faults.simulation.world import POLICY

_JOBS = "SELECT *, (SELECT count(*) FROM attempts WHERE job = id) AS attempts FROM jobs"
_USAGE = f"""
    SELECT a.pool, a.budget, sum(j.nodes * (j.gpus * {WHOLE} + j.fraction)
        * max(coalesce(a.demoted, a.ended, ?1) - max(a.started, ?1 - {POLICY.window}), 0))
    FROM attempts a JOIN jobs j ON j.id = a.job WHERE a.contract > 0 GROUP BY 1, 2
"""


class Stored:
    """Only `time`, `events` and `jobs` may be read after the next commit."""

    def __init__(self, database, time, events):
        self.database, self.time, self.events = database, time, events
        self.jobs = {job["id"]: job for job in database.rows(_JOBS)}

    def noted(self, kind, job):
        return any(event["kind"] == kind and event["job"] in (job["id"], job["array_id"]) for event in self.events)

    def is_ready(self, node):
        return self.database.row("SELECT state FROM node_states WHERE name = ? ORDER BY id DESC", node)[0] == "ready"

    def maintenance_opens(self, nodes):
        windows = self.database.rows("SELECT * FROM windows WHERE ends > ?", self.time)
        return min((w["starts"] for w in windows if set(json.loads(w["nodes"])) & set(nodes)), default=inf)

    def can_pay(self, path, pool):
        used = usage(self.database, self.time)
        return all(
            budget["share"] and used[pool, budget["path"]] < _limit(budget["max_gpu_hours"]) * HOUR * WHOLE
            for budget in self._lineage(path)
        )

    def max_gpus(self, path):
        return min((_limit(budget["max_gpus"]) for budget in self._lineage(path)), default=inf)

    def _lineage(self, path):
        return [budget for budget in self._budgets if budget["path"] in lineage(path)]

    @cached_property
    def _budgets(self):
        newest = self.database.row("SELECT budgets FROM budget_trees ORDER BY version DESC")
        return json.loads(newest[0]) if newest else []


def usage(database, now):
    """By pool and budget."""
    sums = Counter()
    for pool, path, used in database.rows(_USAGE, now):
        for budget in lineage(path):
            sums[pool, budget] += used
    return sums


def lineage(path):
    return {path, path.partition("/")[0]}


def _limit(value):
    return inf if value is None else value
