"""Brings each reported job into line with its latest report. A report that is repeated changes nothing."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fairgpu.budgets.following import follow_accounts
from fairgpu.controller.attempts import sentence
from fairgpu.controller.lab import Lab
from fairgpu.controller.reported.backlog import LONG_AGO, Heard
from fairgpu.controller.reported.numbers import SLACK, Life, Numbers, Place, give_up
from fairgpu.controller.reported.terms import Terms
from fairgpu.core.lifecycle import FINAL
from fairgpu.core.model import Job, Outcome, State
from fairgpu.errors import BadInput
from fairgpu.executors.base import AccountsSeen, HistorySeen, JobGone, JobSeen, Number, Run, RunEnd
from fairgpu.spec import Payload
from fairgpu.store import payloads
from fairgpu.store.records import JobRecord
from fairgpu.store.schema import FAR_IDS, server
from fairgpu.text import printable
from fairgpu.units import SECOND

log = logging.getLogger("fairgpu")

Key = tuple[str, str]  # It is a user and a reference.
_MARK_HISTORY = server.update()


class Intake:
    """This lasts as long as the memory that it changes."""

    def __init__(self, lab: Lab) -> None:
        self.lab, self._jobs, self._scheduler = lab, lab.jobs, lab.scheduler
        self.under_way: Heard | None = None  # If the step fails, this report is to blame.
        self._latest: dict[Key, tuple[Heard, JobSeen]] = {}  # These are of the unfinished jobs.
        self._gone: set[Key] = set()  # These jobs vanished during an attempt.
        self._terms: Terms | None = None
        self._nodes: object = None
        self._oldest = lab.scheduler.now  # The oldest job that has run was submitted at this time.

    def apply(self, reports: Sequence[Heard], ended: Iterable[JobRecord]) -> list[Heard]:
        """Returns the reports that must wait for the next step. The attempts of the `ended` jobs have just ended."""
        for self.under_way in reports:
            if isinstance(seen := self.under_way.seen, AccountsSeen):
                self._follow(seen)
        self.under_way = None
        self._review()
        for each in ended:
            self._catch_up(each)
        sound = [heard for heard in reports if not isinstance(heard.seen, JobSeen) or _is_sound(heard.seen)]
        numbers, put_off = Numbers(self._jobs, (h.seen for h in sound if isinstance(h.seen, JobSeen))), list[Heard]()
        for heard in sound:
            self.under_way = heard
            match heard.seen:
                case JobSeen() as seen if not self._see(heard, seen, numbers):
                    put_off.append(heard)
                case JobGone() if put_off:
                    put_off.append(heard)
                case JobGone(user, reference) if record := self._jobs.reported.get((user, reference)):
                    self._gone.add((user, reference))
                    self._catch_up(record)
                case HistorySeen(age):
                    self.lab.writes.add([(_MARK_HISTORY, [{"history_until": heard.time(age)}])])
        self.under_way = None
        numbers.finish()
        if self.lab.nodes.backdate(self._oldest):
            self.lab.budgets.backdate(self._oldest)
        return put_off

    def _follow(self, seen: AccountsSeen) -> None:
        budgets, since = self.lab.budgets, self.lab.nodes.since
        try:
            is_first = budgets.is_default
            follow_accounts(budgets, seen.tree, self._jobs.spelling.name)
            if is_first and since is not None:  # The accounts may be heard of after the jobs that they paid for.
                budgets.backdate(since)
        except BadInput as error:
            log.warning("the budgets cannot follow the accounts", extra={"fields": {"cause": error}})

    @property
    def terms(self) -> Terms:
        self._terms = self._terms or Terms(self._jobs, self.lab.budgets)
        return self._terms

    def _review(self) -> None:
        """Bar and admit jobs after a change to the tree or to the nodes."""
        nodes = self._nodes
        if nodes is None or self.lab.writes.nodes:
            nodes = {(node.name, node.pool, node.capacity) for node in self.lab.nodes.values()}
        if self._terms and self._terms.tree is self._scheduler.tree and (nodes is self._nodes or nodes == self._nodes):
            return
        self._terms, self._nodes = Terms(self._jobs, self.lab.budgets), nodes
        for key, record in list(self._jobs.reported.items()):
            if (job := record.job).ended is not None:
                continue
            if key in self._latest:
                self._revise(record, self._latest[key][1])
            elif not (job.barred or job.watched):  # The engine has yet to report it to this server.
                self._scheduler.bar(job, sentence(self.terms.fault(job.request)))

    def _catch_up(self, record: JobRecord) -> None:
        """Apply what was heard of a job while its attempt lasted, unless it still does."""
        key = record.job.request.user, record.payload.reference or ""
        if record.job.attempt:
            return
        if key in self._gone:
            self._gone.remove(key)
            self._latest.pop(key, None)
            give_up(self._jobs, record)
        elif key in self._latest:
            self._update(record, *self._latest[key], is_old=True)

    def _see(self, heard: Heard, seen: JobSeen, numbers: Numbers) -> bool:
        """Returns False if the report must wait for the next step."""
        if seen.number and seen.number.id in numbers.vacating:
            return False
        life, latest = Life.of(heard, seen), self._latest.get((seen.user, seen.reference))
        if (record := numbers.find(seen, life, bool(latest and latest[1].requeued))) is None:
            if (place := numbers.place(seen, life)) is None:
                return False
            numbers.add(record := self._add(heard, seen, life, place))
        elif latest and latest[0].at > heard.at and record.job.ended is None:
            return True  # News has overtaken this piece of history.
        self._update(record, heard, seen)
        return True

    def _add(self, heard: Heard, seen: JobSeen, life: Life, place: Place) -> JobRecord:
        (request, fault), writes = self.terms.of(seen), self.lab.writes
        eligible = life.began if seen.eligible_age is None else max(heard.time(seen.eligible_age), life.began)
        eligible = min([eligible, *(heard.time(run.age) for run in seen.runs), life.ended or eligible])
        # Engines keep whole seconds, so this keeps in order the jobs that were submitted together.
        submitted = min(life.began - (life.began + SECOND // 2) % SECOND + SECOND // 2, eligible)
        job = Job(place.id, request, submitted, eligible, reported=True, watched=seen.watched, index=place.index)
        job.held, job.barred = _hindrances(seen, fault)
        if place.array:
            job.array = place.array.id
            self._limit(job, seen)
        record = JobRecord(job, _name(seen), _payload(seen), seen.spec.after)
        if origin := seen.spec.origins.get(job.index):
            record.first_job, record.earlier_attempts = origin
        self._jobs.add(record)
        writes.reported.add(job.id)
        if seen.ended and seen.ended[1] > LONG_AGO:
            writes.past.add(job.id)
        self._scheduler.accept(job)
        return record

    def _update(self, record: JobRecord, heard: Heard, seen: JobSeen, is_old: bool = False) -> None:
        """An old report was heard before the end of the job's last attempt."""
        job, key, now = record.job, (seen.user, seen.reference), self._scheduler.now
        known = {details.handles for details in record.details.values()}
        runs = [] if job.attempt else [run for run in _closed(seen) if run.handles not in known]
        final = seen.ended and (seen.ended[0], heard.time(seen.ended[1]))
        namesake = self._jobs.reported.get(key, record)
        is_current = namesake is record or namesake.job.ended is not None
        if job.ended is not None:
            if final is None and ((is_old and not runs) or not self._is_back(record, heard, seen, runs)):
                final = job.state, job.ended
            elif final and job.state is State.PREEMPTED and final[1] <= job.ended + SLACK:
                final = job.state, job.ended  # The engine knows only that we cancelled it.
            if (
                final
                and not runs
                and not (seen.requeued and final[0] is not job.state and final[1] > job.ended + SLACK)
            ):
                if is_current:
                    self._latest.pop(key, None)
                return
            self._revive(record, job.ended if final or runs else max(job.ended, heard.time(seen.age)), seen)
        earlier = self._latest.get(key) if is_current else None
        self._revise(record, seen, was_held=bool(earlier and earlier[1].spec.hold))
        for run in runs:
            self._adopt(record, heard, run)
        if final and not job.attempt:
            self._scheduler.conclude(job, final[0], now - min(max(final[1], job.submitted), now))
        if is_current:
            self._gone.discard(key)
            self._latest[key] = heard, seen
            if job.ended is not None:
                del self._latest[key]

    def _is_back(self, record: JobRecord, heard: Heard, seen: JobSeen, new_runs: list[Run]) -> bool:
        """Whether an ended job has been queued again, since the report may instead be older than its end."""
        if seen.runs and seen.runs[-1].end is None:
            return bool(new_runs) and new_runs[-1].end is None
        has_run = any(attempt.running_since is not None for attempt in record.attempts)
        return heard.at >= (record.job.ended or 0) and (seen.requeued or not has_run)

    def _revive(self, record: JobRecord, at: int, seen: JobSeen) -> None:
        job = record.job
        self._jobs.add(record)
        if job.array is not None and (array := self._jobs.array(job.array)):
            self._jobs.add_array(array)
        job.held, job.barred = _hindrances(seen, self.terms.of(seen)[1])
        self._scheduler.revive(job, max(self._scheduler.now - at, 0))

    def _revise(self, record: JobRecord, seen: JobSeen, was_held: bool = False) -> None:
        job, scheduler, (request, fault) = record.job, self._scheduler, self.terms.of(seen)
        held, barred = _hindrances(seen, fault)
        if seen.ended and job.id not in self.lab.writes.reported and not job.attempt:
            held, barred = job.held, job.barred  # The job has no future, and the record of an ended one says less.
        if job.attempt:  # Owners can edit a running job, which must not win it more protection.
            request = replace(job.request, timeout=request.timeout)
        elif seen.keeps_request or (seen.ended and job.attempts):
            request = job.request
        # It is barred first and admitted last, so that it is never in the queue on terms that cannot be met.
        if barred:
            scheduler.bar(job, barred)
        if seen.watched:
            scheduler.set_watched(job, True)
        scheduler.update(job, request)
        scheduler.set_watched(job, seen.watched)
        scheduler.bar(job, barred)
        if held or was_held or seen.watched or not job.held_for_overruns:
            scheduler.hold(job, held)
        self._limit(job, seen)
        record.engine_reason = sentence(seen.reason)
        if (name := _name(seen)) != record.name and not seen.ended:
            record.name = name
            self.lab.writes.jobs[job.id] = record
            self.lab.writes.revised.add(job.id)

    def _limit(self, job: Job, seen: JobSeen) -> None:
        array = self._jobs.arrays.get(job.array or 0)
        if array and not seen.ended and array.at_once != (seen.at_once or None):
            self._scheduler.set_at_once(array, seen.at_once or None)
            self.lab.writes.revised.add(array.id)
            self.lab.writes.arrays[array.id] = array

    def _adopt(self, record: JobRecord, heard: Heard, run: Run) -> None:
        job, now = record.job, self._scheduler.now
        ago = max(now - heard.time(run.age), 0)
        if run.end is None:
            attempt = self._scheduler.adopt(job, run.held, ago)
        else:
            ended_ago = min(max(now - heard.time(run.end.age), 0), ago)
            attempt = self._scheduler.adopt(job, run.held, ago, ended_ago, run.end.outcome, run.end.exit_code)
        record.details[attempt.number].handles = run.handles
        self._oldest = min(self._oldest, job.submitted, attempt.start)


def _hindrances(seen: JobSeen, fault: str | None) -> tuple[bool, str | None]:
    """Whether the job is held, and why it is barred. A fault in its terms bars no job that is watched or has ended."""
    if seen.ended and seen.runs:
        return False, None
    return seen.spec.hold, sentence(seen.barred or (None if seen.watched or seen.ended else fault))


def _closed(seen: JobSeen) -> list[Run]:
    """The runs, with an end for each that cannot be live."""
    ends = [*(run.age for run in seen.runs[1:]), seen.ended[1] if seen.ended else None]
    return [
        run._replace(end=RunEnd(end, Outcome.LOST, None)) if run.end is None and end is not None else run
        for run, end in zip(seen.runs, ends, strict=False)
        if run.held
    ]


def _name(seen: JobSeen) -> str:
    return printable(seen.spec.name[:128]) or printable(seen.reference[:128]) or "job"


def _payload(seen: JobSeen) -> Payload:
    given = seen.spec.payload
    output = given.output and printable(given.output)
    return payloads.listed(replace(given, reference=seen.reference, signal=printable(given.signal), output=output))


def _is_sound(seen: JobSeen) -> bool:
    """Whether the database can hold the report. If it could not, every step would fail."""
    request, number = seen.spec.request, seen.number or Number(1)
    ends = [run.end for run in seen.runs if run.end]
    ages = [seen.age, seen.eligible_age or 0, seen.ended[1] if seen.ended else 0]
    ages += [run.age for run in seen.runs] + [end.age for end in ends]
    small = [request.nodes - 1, request.each.gpus, request.retries, number.index or 0, seen.at_once or 0]
    large = [request.each.millicpus, request.each.memory, request.timeout or 0, request.saves or 0]
    sound = (
        seen.user.isprintable()
        and len(ascii(seen.reference)) <= 1000
        and 0 < number.id < FAR_IDS
        and all(abs(age) < 2e9 for age in ages)
        and all(0 <= each < 10**9 for each in [*small, *(abs(end.exit_code or 0) for end in ends)])
        and all(0 <= each < 2**62 for each in large)
        and (seen.ended is None or seen.ended[0] in FINAL)
    )
    if not sound:
        log.warning("a report is ignored, since it makes no sense", extra={"fields": {"report": repr(seen)[:2000]}})
    return sound
