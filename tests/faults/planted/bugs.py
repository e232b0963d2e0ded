"""Each bug replaces one piece of the source, which must occur exactly once. When that code changes, change it here."""

from typing import NamedTuple

SIMULATION = "faults/test_simulation.py::test_the_guarantees_hold_through_faults_and_then_all_comes_to_rest"


class Bug(NamedTuple):
    file: str  # under src/fairgpu
    old: str
    new: str
    tests: str = SIMULATION  # that must catch it, under tests

    def planted_in(self, source):
        if (found := source.count(self.old)) != 1:
            raise ValueError(f"{self.file} has {self.old!r} {found} times, not once: update {__file__}")
        return source.replace(self.old, self.new)


def before(file, old, line, tests=SIMULATION):
    """Adds a line above one that is given with its indentation."""
    return Bug(file, old, f"{old.removesuffix(old.lstrip())}{line}\n{old}", tests)


NO_VERIFIER = Bug("core/verify.py", "for change, _, attempt in events:", "for change, _, attempt in ():")

BUGS = {
    # 1. Submissions
    "reply-before-commit": before(
        "controller/controller.py", "        events, writes = lab.plan()", "self._reply(tasks)"
    ),
    "forget-the-key": Bug("store/writing.py", '{"idempotency_key": key}', '{"idempotency_key": None}'),
    "miss-a-key-in-the-same-step": Bug(
        "controller/jobs/submitting.py", "jobs.keys_in_step[caller.name, key] = id", "pass"
    ),
    "deny-a-doubtful-commit": Bug("controller/controller.py", "self.commits > commits", "False"),
    "trust-a-doubtful-commit": Bug("controller/controller.py", "self.commits > commits", "True"),
    "skip-the-reload-after-doubt": Bug(
        "controller/controller.py",
        "self.lab, self.commits = load(self.store, self.policy, self.clock.now(), self.belongings)",
        "pass",
    ),
    "drop-the-fence": Bug(
        "store/store.py",
        "update().where(server.c.epoch ==",
        "update().where(server.c.epoch >=",
        "store/test_store.py::test_a_store_that_was_taken_over_cannot_write[sqlite]",
    ),
    "skip-the-fsync": Bug(
        "store/sqlite.py",
        '"synchronous=FULL"',
        '"synchronous=OFF"',
        "store/test_store.py::test_commits_are_durable_and_only_one_connection_can_write",
    ),
    # 2. GPUs
    "free-a-gpu-at-the-notice": Bug(
        "core/node.py",
        "return {device for attempt in self.attempts for",
        "return {device for attempt in self.attempts if attempt.notice is None for",
    ),
    "take-silence-for-an-end": before(
        "controller/attempts.py",
        "            record.stalled = sentence(seen.message)",
        "jobs.scheduler.ended(attempt, None)",
    ),
    "apply-old-news-to-a-new-attempt": Bug("state/jobs.py", " and attempt.number == number", ""),
    "overfill-a-shared-gpu": Bug("core/node.py", "is None else (device,)", "is None else (0,)"),
    # 3. Starts
    "instruct-before-commit": before(
        "controller/controller.py",
        "        self.health.follow(lab.jobs, events, writes)",
        "attempts.instruct(lab.jobs, self.executor, events, writes)",
    ),
    "start-an-attempt-twice": Bug(
        "executors/local/attempt.py",
        "for name in (records.UPDATES,",
        "for name in (records.CLAIM, records.EXIT, records.UPDATES,",
        "executors/test_contract.py::test_an_attempt_starts_once_however_often_it_is_asked[local]",
    ),
    "prepare-an-attempt-twice": Bug("store/records.py", "None if row.handles is None else", "None if True else"),
    "start-part-of-a-gang": Bug("core/scheduler.py", "each) for node in nodes}", "each) for node in nodes[:2]}"),
    "forget-the-turns-of-an-array": Bug(
        "core/eligibility.py", "array.admitted[job] = None\n            self.track", "self.track"
    ),
    # 4. Minimum runtimes
    "ignore-a-contract": Bug("core/scheduler.py", " and self.now >= attempt.protected_until", ""),
    "count-a-contract-from-the-launch": Bug("core/scheduler.py", "max(attempt.start, self.now - ago)", "attempt.start"),
    "record-a-shorter-contract": Bug(
        "core/lifecycle.py", "at, job.min_runtime,", "at, job.min_runtime // 2,", "chaos/test_contracts.py"
    ),
    "follow-the-date": Bug(
        "state/clock.py", "last.boot_time if last.boot_id == self._boot_id else wall - uptime", "wall - uptime"
    ),
    "go-back-in-time-at-a-reboot": Bug("state/clock.py", "max(boot_time, last.time - uptime)", "boot_time"),
    # 5. Restarts
    "ask-nothing-after-a-restart": Bug("controller/controller.py", "attempts.resync(self.lab.jobs, executor)", "pass"),
    "ask-nothing-after-a-failed-step": Bug("controller/controller.py", "self._resync_at = now + RETRY_AFTER", "pass"),
    "lose-an-exit-status": Bug("store/records.py", '"exit_code": attempt.exit_code', '"exit_code": None'),
    # 6. Usage
    "miscount-usage-at-restore": Bug("core/scheduler.py", "self.pool(ended.pool).ledger.enter(ended)", "pass"),
    "charge-for-downtime": Bug("controller/attempts.py", "seen.noticed, _ago(seen),", "seen.noticed, 0,"),
    "miscount-demand-at-restore": Bug("core/scheduler.py", "(*job.past_demand, *latest)", "latest"),
    # 7. Reservations
    "drop-a-reservation-at-restart": Bug("store/records.py", "and nodes is not None:", "and False:"),
    "never-store-a-reservation": Bug(
        "store/records.py", "job.reservation and _reservation_to_json(job.reservation)", "None"
    ),
    "let-long-work-onto-reserved-nodes": Bug(
        "core/planning/feasible_nodes.py", "if in_time and node.state", "if node.state"
    ),
    "forget-the-deadline-at-restart": Bug("store/records.py", '**held | {"nodes"', '**held | {"deadline": 0, "nodes"'),
    "let-the-deadline-slide": Bug(
        "core/planning/reservations.py", "if found and found.deadline >= held.deadline:", "if False:"
    ),
    "wait-for-a-save-past-the-deadline": Bug(
        "core/planning/reservations.py", "if reservation.deadline <= now:", "if False:"
    ),
    "hand-over-to-a-stranger": Bug(
        "core/planning/planner.py",
        "return request.user, request.budget, request.nodes",
        "return request.nodes",
        "core/test_reservations.py::test_a_higher_priority_inherits_its_owners_reservation_and_nobody_elses",
    ),
    # Unsaved work
    "ignore-unsaved-work": Bug("core/planning/victims.py", "policy, now)) <= now", "policy, now)) >= 0"),
    "wait-for-nobody-who-is-new": Bug(
        "core/unsaved.py", "max(waiting_since, attempt.unsaved_since(now))", "attempt.unsaved_since(now)"
    ),
    "let-the-lane-destroy-anything": Bug(
        "core/planning/debug_lane.py", "return at_risk <=", "return True or at_risk <="
    ),
    "count-an-old-line-as-a-save": Bug("controller/attempts.py", "0 if seen.age < LIVE else _ago(seen)", "0"),
    "count-a-line-twice": Bug("controller/attempts.py", "seen.stamp > last_stamp", "seen.stamp >= last_stamp"),
    "forget-a-habit-at-restart": Bug("store/records.py", "= row.seen_saving,", "= None,"),
    "forget-surcharges-at-restart": Bug("state/jobs.py", "self.scheduler.restore_surcharge(surcharge)", "pass"),
    "run-a-finished-job-again": Bug("controller/attempts.py", "seen.done, seen.requeue,", "False, False,"),
}
