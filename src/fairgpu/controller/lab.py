"""All that the controller holds in memory. It can be rebuilt from the store at any time."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import Any

from fairgpu.controller import array_indices
from fairgpu.controller.gc_pause import gc_paused
from fairgpu.core.budgets import DEFAULT_TREE
from fairgpu.core.eligibility import Array
from fairgpu.core.model import Attempt, Change, Event, Job, State
from fairgpu.core.policy import Policy
from fairgpu.core.scheduler import Scheduler
from fairgpu.core.verify import Verifier
from fairgpu.errors import BadInput, FairgpuError, NotFound, did_you_mean
from fairgpu.health.repair_rules import Step
from fairgpu.spec import Payload
from fairgpu.store.activity import Charge
from fairgpu.store.payloads import payload_id
from fairgpu.store.records import (
    JobRecord,
    Message,
    NodeRecord,
    Note,
    Writes,
    unsaved_demand,
)
from fairgpu.store.store import Store
from fairgpu.units import DAY

HELD = "job held for not saving"


class Lab:
    def __init__(self, store: Store, policy: Policy, now: int) -> None:
        self.store = store
        self.writes = Writes()  # of the step under way
        self.keys: dict[tuple[str, str], int] = {}  # its idempotency keys
        stored_tree = store.budgets()
        self.has_budgets = stored_tree is not None
        self.scheduler = Scheduler(policy, stored_tree or DEFAULT_TREE)
        self.budgeting = store.budget_log.state(self.scheduler.tree)
        self.tokens = {token.digest: token for token in store.tokens(valid_at=now)}
        self.webhooks = store.webhooks()  # the URLs of the unfinished jobs that have one
        self.told: defaultdict[int, set[str]] = defaultdict(set)  # Those of arrays have heard of these events.
        self._last_message_id = store.last_message_id()
        self.commits, self.last_job_id, self.last_token_id = store.counters()

        self.nodes: dict[str, NodeRecord] = {}
        self.drains_of_the_gone: dict[str, str] = {}  # by node, should it come back
        for at, node in store.node_history():
            self.scheduler.advance(at)
            self._apply_node(node)
        self.scheduler.advance(now)

        recent = store.repairs(since=now - DAY)
        self.repairs = {repair.node: repair for repair in recent if repair.ended is None}
        self.repaired = [repair for repair in recent if repair.step is Step.REPAIRED]
        self.windows = {window.id: window for window in store.windows(after=now)}
        self.last_repair_id, self.last_window_id = store.last_repair_and_window()

        self.arrays: dict[int, Array] = {}  # only those that have not finished
        for array in store.unfinished_arrays():
            self.add_array(array)
        self.jobs: dict[int, JobRecord] = {}  # likewise
        with gc_paused():
            self._restore_jobs(since=now - policy.window)
        self.jobs_of = Counter(record.job.request.user for record in self.jobs.values())
        self._verifier = Verifier(self.scheduler.nodes)

    def _restore_jobs(self, since: int) -> None:
        history = self.store.usage_since(since)
        for record in self.store.unfinished_jobs(self.scheduler.nodes):
            self.jobs[record.job.id] = record
            history.append((record.job, record.attempts[:-1] if record.job.attempt else record.attempts))
        for job, past in sorted(history, key=lambda entry: entry[0].id):
            self.scheduler.restore(job, past)
        for surcharge in self.store.surcharges_since(self.scheduler.now - self.scheduler.policy.memory):
            self.scheduler.restore_surcharge(surcharge)

    def find(self, id: int) -> JobRecord | Array:
        found = self.jobs.get(id) or self.arrays.get(id) or self.store.job(id) or self.store.array(id)
        if found is None:
            raise NotFound(f"there is no job {id}. `fairgpu queue` lists the jobs")
        return found

    def job(self, job_id: int) -> JobRecord:
        if isinstance(found := self.find(job_id), Array):
            raise BadInput(f"{job_id} is an array: name one of its tasks, such as {self.sample(found).job.label}")
        return found

    def records(self, ids: Collection[int]) -> dict[int, JobRecord]:
        """Of those ids that are jobs'."""
        old = self.store.jobs([id for id in ids if id not in self.jobs and id not in self.arrays])
        return {id: self.jobs[id] for id in ids if id in self.jobs} | {record.job.id: record for record in old}

    def array(self, id: int) -> Array | None:
        return self.arrays.get(id) or self.store.array(id)

    def add_array(self, array: Array) -> None:
        self.arrays[array.id] = self.scheduler.eligibility.arrays[array.id] = array

    def resolve(self, label: str) -> int:
        """The id that `7` or `7_3` stands for."""
        return self.resolve_all([label])[0]

    def resolve_all(self, labels: Sequence[str]) -> list[int]:
        """Each array is read once, however many of its tasks are named."""
        ids = {label: int(label) for label in labels if "_" not in label}
        for id, tasks in groupby(sorted(set(labels) - ids.keys()), lambda label: int(label.partition("_")[0])):
            array = self.array(id) or self.find(id)
            for label in tasks:
                index = label.partition("_")[2]
                if not isinstance(array, Array):
                    raise NotFound(f"job {id} is not an array, so there is no {label}. Leave out the _{index}")
                if not (place := array_indices.places(array.indices).get(int(index))):
                    raise NotFound(f"array {id} has no task {index}. Its tasks are {array.indices[:100]}")
                ids[label] = id + place
        return [ids[label] for label in labels]

    def unfinished(self, target: JobRecord | Array) -> list[Job]:
        if isinstance(target, Array):
            return list(target.tasks.values())
        return [target.job] if target.job.ended is None else []

    def sample(self, target: JobRecord | Array) -> JobRecord:
        """The task that says most of an array: the next to wait, or one that runs, or the first that ended worst."""
        if not isinstance(target, Array):
            return target
        if tasks := target.tasks.values():
            return self.jobs[next((job for job in tasks if not job.attempt), next(iter(tasks))).id]
        return next(iter(self.store.tasks(target, limit=1)), None) or self.jobs[target.id + 1]  # not stored yet

    def folders_in_use(self) -> dict[int, Job]:
        """The unfinished jobs, by the id after which their folders are named."""
        return {record.first_job or id: record.job for id, record in self.jobs.items() if record.job.ended is None}

    def payload(self, record: JobRecord, writes: Writes) -> Payload:
        """Return the job's whole payload, whether or not these writes have been committed yet."""
        if submission := writes.submissions.get(record.job.array or record.job.id):
            return submission.payload
        return writes.revived.get(payload_id(record.job)) or self.store.payload(record)

    def node(self, name: str) -> NodeRecord:
        if name not in self.nodes:
            raise NotFound(f"there is no node {name[:100]!r}. {did_you_mean(name, list(self.nodes))}")
        return self.nodes[name]

    def note(self, kind: str, job: int | None = None, **details: Any) -> None:
        self.writes.notes.append(Note(kind, job, {key: value for key, value in details.items() if value is not None}))

    def post(self, writes: Writes, event: str, text: str, fields: Mapping[str, object], url: str | None = None) -> None:
        """Have a webhook called once those writes are committed. Without a URL it is the server's own."""
        self._last_message_id += 1
        writes.messages.append(Message(self._last_message_id, event, text, fields, url))

    def save_activity(self, record: JobRecord, attempt: Attempt) -> None:
        """With its budget's sums in the same commit, so that the two always agree."""
        if activity := record.activity.get(attempt.number):
            until = self.scheduler.now if attempt.end is None else attempt.end
            self.writes.activity.attempts[record.job.id, attempt.number] = activity
            self.writes.activity.charges.append(
                Charge(attempt.pool, attempt.budget, activity.saved, until, activity.unsaved)
            )
            activity.saved, activity.unsaved = until, {}

    def update_node(self, node: NodeRecord) -> None:
        if self.nodes.get(node.name) != node:
            self._apply_node(node)
            self.writes.nodes.append(node)

    def _apply_node(self, node: NodeRecord) -> None:
        if node.state is None:
            self.scheduler.remove_node(self.scheduler.nodes[node.name])
            del self.nodes[node.name]
            if node.drain is not None:
                self.drains_of_the_gone[node.name] = node.drain
        else:
            self.scheduler.set_node(node.name, node.pool, node.capacity, node.state, node.unmanaged)
            self.nodes[node.name] = node
            self.drains_of_the_gone.pop(node.name, None)

    def plan(self) -> tuple[list[Event], Writes]:
        """End the step: run the core, check its plan, and hand over what must be committed."""
        events = self.scheduler.plan()
        self._verifier.check(events)
        for event in events:
            self._write(event)
        writes, self.writes, self.keys = self.writes, Writes(), {}
        writes.surcharges = self.scheduler.take_surcharges()
        writes.forget_until = self.scheduler.now - self.scheduler.policy.memory
        for job_id, record in writes.jobs.items():
            writes.demand += unsaved_demand(record)
            if record.job.array is not None:
                writes.arrays[record.job.array] = self.arrays[record.job.array]
            if record.job.ended is not None:
                del self.jobs[job_id]
                self.jobs_of[record.job.request.user] -= 1
        for array in writes.arrays.values():
            if array.ended is not None:
                del self.arrays[array.id]
                self.scheduler.eligibility.arrays.pop(array.id, None)  # a pardon may have brought it back in vain
        return events, writes

    def _write(self, event: Event) -> None:
        change, job, attempt = event
        record = self.writes.jobs[job.id] = self.jobs[job.id]
        if attempt:
            self.writes.attempts[attempt] = None
        match change:
            case Change.SUBMITTED if job.array is None:
                self.note(
                    "job submitted", job.id, user=job.request.user, budget=job.request.budget, gpus=job.request.size
                )
            case Change.RESERVED if job.reservation and not job.reservation.cleared:
                self.note("nodes reserved", job.id, nodes=[node.name for node in job.reservation.nodes])
            case Change.START if attempt:
                record.attempts.append(attempt)
                uuids = [self.nodes[n].gpu_uuids[d] for n, devices in attempt.slots.items() for d in devices]
                self.writes.started[attempt] = uuids
                self.note("attempt started", job.id, attempt=attempt.number, nodes=list(attempt.slots))
            case Change.STOP if attempt:
                self.note(
                    "notice sent", job.id, attempt=attempt.number, cause=attempt.cause, for_job=attempt.displaced_by
                )
            case Change.ENDED if attempt:
                self.save_activity(record, attempt)
                self.note(
                    "attempt ended", job.id, attempt=attempt.number, outcome=attempt.outcome, status=attempt.exit_code
                )
            case Change.HELD:
                self.note(HELD, job.id, user=job.request.user, budget=job.request.budget, stops=job.unsaved_stops)
            case Change.FINISHED:
                if job.array is None or job.attempts:
                    self.note("job finished", job.id, state=job.state)
                if job.state is not State.SUCCEEDED and (id := payload_id(job)) not in self.writes.unsuccessful:
                    self.writes.unsuccessful[id] = self.payload(record, self.writes)


def load(store: Store, policy: Policy, now: int) -> Lab:
    """Loading takes several reads. They agree unless a successor has written in between, which raises Deposed."""
    try:
        return Lab(store, policy, now)
    except FairgpuError:
        raise
    except Exception:
        store.counters()  # checks the epoch
        raise
