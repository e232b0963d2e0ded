"""Starts jobs by moving them through the gate, and keeps every other job out of it.

Each step reads Slurm, and then either changes jobs with the gate closed, or opens the gate on a twin that holds only
what was planned. It relies on no earlier command having worked, so it also mends whatever a dead server, a lost answer
or a reconfiguration left behind.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from fairgpu.core.model import State
from fairgpu.executors.base import Declined, Ended, Launch, Paused, Prepared
from fairgpu.executors.slurm import commands, obstacles, shapes
from fairgpu.executors.slurm.annotations import as_submitted, to_home, to_twin, was_moved
from fairgpu.executors.slurm.attempts import Attempt, Shared, Stage, soonest
from fairgpu.executors.slurm.gate import Gate
from fairgpu.executors.slurm.queue import read_jobs, squeue
from fairgpu.executors.slurm.reading import read_partitions
from fairgpu.executors.slurm.records import LIVE, Partition, Parts, SlurmJob, handles_of, home_of, is_gated, parts_of
from fairgpu.executors.slurm.stopping.control import Control
from fairgpu.executors.slurm.translation import job_seen
from fairgpu.executors.slurm.updates import Update, by_array, of_job, send
from fairgpu.text import some

log = logging.getLogger(__name__)

TRIES = 12  # Without a database, Slurm fails about a third of all moves for no reason.
POLL = 0.08  # An open gate is looked at this often. All these lengths of time are seconds.
LEAST_OPEN = 0.2  # More jobs wait for this long, or a stream of them would keep the gate closed.
NUDGE = 1.5  # Opening the gate again has Slurm's scheduler run again.
BRIEF_CLEANUP = 2  # The gate stays open for a node on which another job has been ending for less than this.
LONGEST_CLEANUP = 300
YOUNG = 15  # A run that began less long ago has nothing to lose.
RETRY = 10


class Listed(NamedTuple):
    twin: str
    state: str
    restarts: int


class Reading(NamedTuple):
    partitions: Mapping[str, Partition]
    listed: Mapping[str, Listed]  # These are all the unfinished jobs in the twins.
    jobs: Mapping[str, SlurmJob]  # These are the jobs that we may act on. They were read last.


class Starts:
    def __init__(self, shared: Shared, before_move: Callable[[Sequence[Launch]], None]) -> None:
        self._shared, self._before_move = shared, before_move
        self._gates: dict[str, Gate] = {}
        self._misplaced: set[str] = set()  # These jobs may have something of ours to undo.
        self._searched: object = None
        self._tries: Counter[str] = Counter()
        self._left_until: dict[str, float] = {}
        self._requeued: set[str] = set()  # These jobs seemed to have been changed as they started.
        self._stepped = 0.0
        self._moved_after: Reading | None = None  # The last step read this, and then only moved jobs in.
        self._paused: str | None = None

    def step(self) -> float | None:
        """Return the seconds until the next step, or None if that can wait for news."""
        shared, last, self._moved_after = self._shared, self._moved_after, None
        for name in shared.governed - self._gates.keys():
            self._gates[name] = Gate(name)
        self._search()
        waiting = shared.at(Stage.WAITING)
        if not (waiting or self._misplaced or any(map(self._is_unsettled, self._gates.values()))):
            return RETRY if self._paused else None
        reading = self._read(waiting, last)
        now = time.monotonic()
        elapsed, self._stepped = min(now - self._stepped, 0.5), now  # A controller that hangs uses up no patience.
        waiting = [attempt for attempt in waiting if self._still_waits(attempt, reading)]
        waits = [
            self._work(gate, [each for each in waiting if each.partition == name], reading, elapsed)
            for name, gate in self._gates.items()
        ]
        if last or self._misplaced or any(gate.unread or gate.state != "DOWN" for gate in self._gates.values()):
            self._moved_after = None
        self._check_rights()
        return 0 if self._misplaced else soonest(waits)

    @property
    def is_busy(self) -> bool:
        return any(gate.unread for gate in self._gates.values()) or bool(self._misplaced or self._moved_after)

    def close(self) -> None:
        for gate in self._gates.values():
            gate.leave()

    def _is_unsettled(self, gate: Gate) -> bool:
        partitions = self._shared.cluster.partitions
        if gate.unread or gate.runs is not None or gate.partition not in self._shared.governed:
            return True
        if not is_gated(partitions, gate.partition):
            return bool(gate.state)
        if gate.allowed is False:
            return time.monotonic() > gate.set_at + RETRY or not gate.state
        return partitions[gate.twin].state != "DOWN" or not gate.allowed

    def _search(self) -> None:
        """The last reading of all jobs may be out of date, so it only tells which ones to read again."""
        cluster = self._shared.cluster
        if cluster.jobs is self._searched or not self._gates:
            return
        self._searched, now = cluster.jobs, time.monotonic()
        self._left_until = {id: until for id, until in self._left_until.items() if id in cluster.jobs}
        self._requeued &= cluster.jobs.keys()
        twins = {gate.twin for gate in self._gates.values()}
        for job in cluster.jobs.values():
            if (
                job.state == "PENDING"
                and (job.restarts or job.admin_comment or not twins.isdisjoint(job.partitions))
                and self._left_until.get(job.id, 0) <= now
                and self._undoing(job, cluster.partitions)
            ):
                self._misplaced.add(job.id)

    def _read(self, waiting: Collection[Attempt], last: Reading | None) -> Reading:
        """Straight after a move only the jobs need reading, since a twin is listed again before it opens."""
        partitions = last.partitions if last else read_partitions()
        for name, gate in list(self._gates.items()):
            gate.see(partitions)
            if name not in self._shared.governed:
                self._gates.pop(name).leave()
        twins = [gate.twin for gate in self._gates.values() if gate.twin in partitions]
        listed = last.listed if last else _list_jobs(twins)
        known = {gate.twin: gate.runs for gate in self._gates.values() if gate.runs is not None}
        ids = {attempt.reference for attempt in waiting} | self._misplaced
        for id, (twin, state, restarts) in listed.items():
            if state in ("PENDING", "COMPLETING") or (twin in known and (id, restarts) not in known[twin]):
                ids.add(id)
        jobs = read_jobs(ids)
        self._misplaced.clear()
        return Reading(partitions, listed, jobs)

    def _still_waits(self, attempt: Attempt, reading: Reading) -> bool:
        """Take an attempt as far as it can go without changing its job. Return whether the gate has work to do."""
        shared, parts = self._shared, parts_of(reading.jobs, attempt.reference)
        is_pending = bool(parts) and all(part.state == "PENDING" for part in parts)
        restarts, asked, attempt.asked = attempt.restarts, attempt.asked, False
        if restarts is not None and not (is_pending and parts[0].restarts == restarts):
            # Slurm itself may change a job at every start, so no job is requeued for that twice.
            is_checked = attempt.is_ours and parts and parts[0].state in LIVE and parts[0].id not in self._requeued
            if is_checked and self._has_changed(attempt, parts):
                self._requeued.add(parts[0].id)
                self._requeue(parts[0], "it was changed after its start was planned")
            shared.stall(attempt, None)
            attempt.asked, attempt.stage = True, Stage.LEFT
            return False
        if not is_pending:
            self._give_up(attempt, "It is no longer waiting in Slurm.")
            return False
        if [(part.state, part.restarts) for part in attempt.planned] != [("PENDING", each.restarts) for each in parts]:
            attempt.planned = parts
        if attempt.partition is None:
            attempt.refusal = obstacles.EDITED if self._exceeds_request(attempt, parts) else None
            attempt.partition = self._partition_for(attempt, parts[0], reading.partitions)
        if attempt.partition not in self._gates:
            self._give_up(attempt, "fairgpu governs no partition of the job's that has the nodes which it chose.")
        elif restarts is None and attempt.stop_reason is None and asked:
            shared.report(Prepared(attempt.id, handles_of(parts[0].restarts)))
        return attempt.stage is Stage.WAITING and (restarts is not None or attempt.stop_reason is not None)

    def _exceeds_request(self, attempt: Attempt, parts: Parts) -> bool:
        """The controller may have planned with an older version of the job than the one that we had read."""
        shared, planned = self._shared, attempt.launch.request
        asked = job_seen(parts, shared.cluster, shared.pools, shared.now(), False).spec.request
        return asked.centigpus > planned.centigpus or (asked.timeout or 0) > (planned.timeout or float("inf"))

    def _partition_for(self, attempt: Attempt, job: SlurmJob, partitions: Mapping[str, Partition]) -> str | None:
        names = [name for name in as_submitted(job).partitions if name in self._gates and name in partitions]
        fitting = [name for name in names if partitions[name].nodes.issuperset(attempt.launch.slots)]
        return max(fitting, key=lambda name: bool(self._gates[name].state), default=None)

    def _work(self, gate: Gate, waiting: list[Attempt], reading: Reading, elapsed: float) -> float | None:
        now = time.monotonic()
        if gate.state and gate.allowed is False and now < gate.set_at + RETRY:
            return gate.set_at + RETRY - now
        self._catch_intruders(gate, reading)
        if gate.state and (not gate.allowed or (gate.state == "DRAIN" and gate.runs is None)):
            gate.close()
            return 0
        staying = [attempt for attempt in waiting if self._may_start(attempt, gate, reading)]
        undoing = self._undoings(gate, {attempt.reference for attempt in staying}, reading)
        busy = {update["JobId"].partition("+")[0] for update in undoing} | {each.reference for each in staying}
        for attempt in waiting:
            if attempt.reference not in busy:
                self._give_up(attempt, attempt.refusal or "")
        moves = {
            attempt: self._move(attempt, gate, reading) for attempt in staying if self._has_rested(attempt, reading)
        }
        due = [attempt for attempt, move in moves.items() if not move and self._is_due(attempt, reading)]
        moves = {attempt: move for attempt, move in moves.items() if move}
        is_open = gate.state == "DRAIN"
        # A job that was moved before, and is not as we left it, must not start as it is.
        is_astray = any(_is_in(gate, attempt, reading) for attempt in moves)
        is_owed = bool(due) and now < gate.set_at + LEAST_OPEN if is_open else not all(each.is_ours for each in due)
        must_move = is_astray or bool(moves and not is_owed)
        # A change could reach a job that has just started, and would then shrink it.
        if (is_open and (undoing or must_move)) or (gate.state in ("DRAIN", "INACTIVE") and not due):
            gate.close()
            return 0
        if must_move or (undoing and not due):
            self._change(gate, undoing, moves)
            self._moved_after = reading
            return 0
        if due:
            # Anybody can add jobs to a closed twin, so waiting for a reading that has none could take for ever.
            self._change(gate, undoing, {})
            if not is_open or now > gate.set_at + NUDGE:
                gate.runs = gate.runs or {(id, job.restarts) for id, job in reading.listed.items() if job.state in LIVE}
                if not gate.open(partial(_is_clear, gate, undoing, reading)):
                    return 0
            for attempt in due:
                attempt.is_ours = True
                attempt.open_for += elapsed if is_open and attempt.blocked_since is None else 0
            return POLL if min(attempt.open_for for attempt in due) < 2 else 4 * POLL
        return 3 * POLL if staying else None

    def _change(self, gate: Gate, undoing: list[Update], moves: Mapping[Attempt, list[Update]]) -> None:
        ids = [update["JobId"] for update in undoing]
        self._tries.update(ids)
        self._misplaced.update(ids)
        send(by_array(undoing))
        if first := [attempt.launch for attempt in moves if not attempt.moves]:
            self._before_move(first)
        if moves:
            complaint = gate.admit([update for move in moves.values() for update in move])
            for attempt in moves:
                attempt.moves += 1
                lines = (line for line in complaint.splitlines() if line.endswith(f" {attempt.reference}"))
                attempt.complaint = next(lines, attempt.complaint)
        if ids:
            self._shared.read_again(*{id.partition("+")[0] for id in ids})

    def _may_start(self, attempt: Attempt, gate: Gate, reading: Reading) -> bool:
        if attempt.stop_reason is not None:
            return False
        attempt.refusal = attempt.refusal or self._refusal(attempt, gate, parts_of(reading.jobs, attempt.reference))
        return attempt.refusal is None

    def _refusal(self, attempt: Attempt, gate: Gate, parts: Parts) -> str | None:
        cluster, now = self._shared.cluster, self._shared.now()
        if not gate.state:
            return f"fairgpu no longer governs the partition {gate.partition}."
        if self._has_changed(attempt, parts) or gate.partition not in as_submitted(parts[0]).partitions:
            return obstacles.EDITED
        if attempt.moves > TRIES:
            return f"Slurm would not move it to the partition {gate.twin}. {attempt.complaint}".strip()
        if held := next((part for part in parts if not part.priority), None):
            return obstacles.refusal(held)
        if (parts[0].eligible or 0) > now + 2 and not obstacles.in_requeue_delay(parts[0], cluster, now):
            return "Its --begin time has not come."
        if attempt.blocked_since is not None and time.monotonic() > attempt.blocked_since + LONGEST_CLEANUP:
            return attempt.stalled
        if attempt.open_for > obstacles.patience(parts, cluster):
            self._shared.refusals.note(parts[0], cluster)
            return obstacles.refusal(next((part for part in parts if part.reason), parts[0]))
        return None

    def _has_changed(self, attempt: Attempt, parts: Parts) -> bool:
        for planned, part in zip(map(as_submitted, attempt.planned), map(as_submitted, parts), strict=False):
            if obstacles.has_grown(planned, part, attempt.launch.request, self._shared.cluster):
                return True
            if part.state == "PENDING" and (
                set(part.required_nodes) != set(planned.required_nodes)
                or set(part.excluded_nodes) != set(planned.excluded_nodes)
            ):
                return True
        return False

    def _has_rested(self, attempt: Attempt, reading: Reading) -> bool:
        job = parts_of(reading.jobs, attempt.reference)[0]
        return not job.restarts or attempt.moves > 0 or self._shared.now() >= job.submitted + obstacles.CREDENTIAL_PAUSE

    def _move(self, attempt: Attempt, gate: Gate, reading: Reading) -> list[Update]:
        """Return what still has to be changed to put an attempt's job on its nodes, in the twin."""
        parts, pools, slots = parts_of(reading.jobs, attempt.reference), self._shared.pools, list(attempt.launch.slots)
        planned = [as_submitted(part) for part in attempt.planned]
        updates: list[Update] = []
        for part, own, nodes in zip(
            parts, planned, shapes.split(planned, slots, pools) if len(parts) > 1 else [slots], strict=True
        ):
            if nodes and shapes.is_whole(own, pools):
                changes = to_twin(part, gate.twin, nodes, reading.partitions[gate.twin].nodes.difference(nodes))
            else:  # Slurm has to add nodes of its own choice.
                changes = to_twin(part, gate.twin, {*nodes, *own.required_nodes}, ())
            if changes := changes | self._lifting(part):
                updates.append(of_job(part, changes))
        return updates

    def _is_due(self, attempt: Attempt, reading: Reading) -> bool:
        """Slurm starts nothing on a node while another job is ending there, which can take all of KillWait."""
        now, known = time.monotonic(), self._shared.cluster.jobs
        others = (job for job in known.values() if job.state == "COMPLETING" and job.id not in reading.listed)
        ending = (job for job in (*reading.jobs.values(), *others) if job.state == "COMPLETING")
        if not (job := next((job for job in ending if not attempt.launch.slots.keys().isdisjoint(job.nodes)), None)):
            attempt.blocked_since = None
            is_slow = len(attempt.planned) > 1 and attempt.open_for > BRIEF_CLEANUP
            slow = "Slurm starts a heterogeneous job only at its next round of backfilling."
            self._shared.stall(attempt, slow if is_slow else None)
            return True
        attempt.blocked_since = attempt.blocked_since or now
        if now < attempt.blocked_since + BRIEF_CLEANUP:
            return True
        nodes = some([node for node in job.nodes if node in attempt.launch.slots])
        self._shared.stall(attempt, f"Slurm starts nothing on {nodes} until job {job.id} has finished ending there.")
        return False

    def _undoings(self, gate: Gate, staying: Collection[str], reading: Reading) -> list[Update]:
        """Return the updates that send home the jobs that have no business in the twin, or still bear our marks."""
        updates: list[Update] = []
        for job in reading.jobs.values():
            listed = reading.listed.get(job.id)
            is_inside = gate.twin in job.partitions or bool(job.problem and listed and listed.twin == gate.twin)
            is_elsewhere = listed and not is_inside
            if job.state != "PENDING" or job.reference in staying or is_elsewhere or self._is_moving(job, gate):
                continue
            changes = self._undoing(job, reading.partitions) or ({"Partition": gate.partition} if is_inside else {})
            tries, now = self._tries[job.id], time.monotonic()
            if not changes:
                del self._tries[job.id]
            elif tries < TRIES:
                updates += [of_job(job, changes)] if self._left_until.get(job.id, 0) <= now or is_inside else []
            elif is_inside and gate.state and job.priority:
                # One job that cannot be moved must not keep the gate closed for everybody.
                last = {"Partition": gate.partition} if tries < 2 * TRIES else {"Priority": "0"}
                updates.append(of_job(job, last))
            elif self._left_until.get(job.id, 0) <= now:
                log.warning("Slurm would not restore job %s. Try `scontrol update` with %s", job.id, changes)
                self._left_until[job.id] = now + 30 * RETRY
                self._tries[job.id] = tries if is_inside else 0
        return updates

    def _is_moving(self, job: SlurmJob, gate: Gate) -> bool:
        """Whether another gate is at work on the job."""
        attempt = self._shared.attempts.get(job.reference)
        return bool(
            attempt and attempt.moves and attempt.stage is Stage.WAITING and attempt.partition != gate.partition
        )

    def _undoing(self, job: SlurmJob, partitions: Mapping[str, Partition]) -> dict[str, str]:
        homes = self._gates.keys() & map(home_of, job.partitions)
        is_inside = any(self._gates[home].twin in job.partitions for home in homes)
        changes = to_home(job) if is_inside or was_moved(job) else {}
        return changes | self._lifting(job) if any(is_gated(partitions, home) for home in homes) else changes

    def _lifting(self, job: SlurmJob) -> dict[str, str]:
        is_delayed = obstacles.in_requeue_delay(job, self._shared.cluster, self._shared.now())
        return {"StartTime": "now"} if is_delayed else {}

    def _catch_intruders(self, gate: Gate, reading: Reading) -> None:
        """While the gate is open, the owner of a job that is in the twin can requeue it there and have it start."""
        if gate.runs is None:
            return
        for id, listed in reading.listed.items():
            if listed.twin == gate.twin and listed.state in LIVE and (id, listed.restarts) not in gate.runs:
                gate.runs.add((id, listed.restarts))
                job, attempt = reading.jobs.get(id), self._shared.attempts.get(id.partition("+")[0])
                is_planned = attempt and (attempt.is_ours or attempt.moves) and attempt.restarts == listed.restarts
                if gate.state and job and job.state in LIVE and job.restarts == listed.restarts and not is_planned:
                    self._requeue(job, "it started out of turn")
        if gate.state != "DRAIN":
            gate.runs = None

    def _requeue(self, job: SlurmJob, why: str) -> None:
        """The run is charged either way. One that cannot be requeued goes on, since cancelling it would lose it."""
        is_free = job.batch and job.requeue and self._shared.now() - (job.started or 0) < YOUNG
        log.warning("Job %s of %s is %s: %s", job.id, job.user, "requeued" if is_free else "left to run", why)
        if is_free:
            with suppress(commands.Refused):
                Control(job.reference).requeue(running=True)
        self._shared.read_again(job.reference)

    def _give_up(self, attempt: Attempt, why: str) -> None:
        if attempt.stop_reason is None:
            self._shared.finish(attempt, Declined(attempt.id, why))
        else:
            self._shared.finish(attempt, Ended(attempt.id, None, noticed=True, launched=False, fate=State.QUEUED))

    def _check_rights(self) -> None:
        reason = None
        if twins := sorted(gate.twin for gate in self._gates.values() if gate.state and gate.allowed is False):
            reason = (
                f"Slurm does not let the server change the partition {some(twins)}. Run the server as root, as "
                "SlurmUser or as a user with AdminLevel=Administrator, or undo `fairgpu slurm govern` with `release`"
            )
        if reason != self._paused:
            self._paused = reason
            self._shared.report(Paused(reason))


def _is_in(gate: Gate, attempt: Attempt, reading: Reading) -> bool:
    return any(gate.twin in part.partitions for part in parts_of(reading.jobs, attempt.reference))


def _is_clear(gate: Gate, undoing: Sequence[Update], reading: Reading) -> bool:
    """Whether the jobs that were sent home have left a twin that now takes none, and no others have come."""
    if gate.state != "DOWN" and not undoing:
        return True
    inside = {id for id, job in reading.jobs.items() if job.state == "PENDING" and gate.twin in job.partitions}
    inside -= {update["JobId"] for update in undoing}
    return all(id in inside for id, job in _list_jobs([gate.twin]).items() if job.state == "PENDING")


def _list_jobs(twins: Collection[str]) -> dict[str, Listed]:
    """These fields hold no free text, and are cheap to list however many jobs are running."""
    if not twins:
        return {}
    text = squeue("--array", f"--partition={','.join(twins)}", "--Format=JobArrayID:|,Partition:|,State:|,RestartCnt:")
    return {
        id: Listed(next(name for name in partitions.split(",") if name in twins), state, int(restarts))
        for id, partitions, state, restarts in (line.split("|") for line in text.splitlines())
    }
