"""Turns one of Slurm's jobs into the request that fairgpu schedules."""

import re
import shlex
from collections.abc import Sequence
from math import inf

from fairgpu.executors.base import JobSeen, Number
from fairgpu.executors.slurm import options, reasons
from fairgpu.executors.slurm.annotations import as_submitted
from fairgpu.executors.slurm.nodes import Pools
from fairgpu.executors.slurm.records import Cluster, SlurmJob, requeues_by_default
from fairgpu.executors.slurm.shapes import Shape, shape
from fairgpu.spec import UNSET, JobSpec, Payload, Request
from fairgpu.units import LONGEST, SECOND

# Labs already give such names to a QOS or a partition whose jobs may be stopped at any time.
_SPARE = re.compile(r"(?<![a-z])(?<!non[-_])(?<!no[-_])(scavenger?|preempt[ia]ble|killable|spare)(?![a-z])", re.I)
# Only a QOS counts here, since Slurm's sample configuration calls its one partition "debug".
_DEBUG = re.compile(r"(?<![a-z])debug(?![a-z])", re.I)
_CHECKS = re.compile("associations|limits|safe|qos")  # With any of these, Slurm checks who may use an account.
_MOST_PRIORITY = 10**9


def job_seen(
    parts: Sequence[SlurmJob], cluster: Cluster, pools: Pools, now: float, watched: bool, limited: str | None = None
) -> JobSeen:
    """Translate a job, or a heterogeneous job's parts with the leader first. `limited` comes from limits.py.

    The minimum runtime and the grace may be above the policy's caps, which the controller applies.
    """
    parts = [as_submitted(part) for part in parts]
    job, reference = parts[0], parts[0].reference
    given, is_waiting = options.parse(job.comment), job.state == "PENDING"
    found, barred = shape(parts, pools, watched), None
    if is_waiting:
        barred = next(filter(None, (reasons.barred(part, cluster.config, now, watched) for part in parts)), None)
    if is_waiting and not watched:
        found, booked = _around_bookings(parts, pools, now, found)
        barred = _typo(reference, given) or found.problem or barred or booked or limited
    timeout = min(job.time_limit * SECOND, LONGEST) if job.time_limit else None
    min_runtime, debug = _contract(job, given.values, timeout)
    request = Request(
        job.account,
        job.user,
        ",".join(found.pools),
        found.nodes,
        found.each,
        min_runtime,
        priority=max(-_MOST_PRIORITY, min(-job.nice, _MOST_PRIORITY)),
        timeout=timeout,
        # Where the site's default is not to requeue, the owner has chosen nothing.
        requeue=job.batch and (job.requeue or not requeues_by_default(cluster.config)),
        grace=UNSET if (grace := given.values.get("grace")) is None else grace,
        saves=given.values.get("saves") if job.batch else None,
        within=found.within,
        including=found.including,
    )
    hold = is_waiting and not all(part.priority for part in parts)
    id, _, index = reference.partition("_")
    return JobSeen(
        job.user,
        reference,
        JobSpec(request, Payload(reference=reference), job.name, debug, hold=hold),
        Number(int(id), int(index) if index.isdecimal() else None),
        age=max(now - job.submitted, 0),
        eligible_age=now - job.eligible if job.eligible and job.submitted < job.eligible <= now else None,
        requeued=job.restarts > 0,
        watched=watched,
        barred=barred,
        at_once=job.at_once,
        reason=reasons.in_words(job) if watched and is_waiting and not (hold or barred) else None,
        account_checked=bool(_CHECKS.search(cluster.config.get("AccountingStorageEnforce", ""))),
    )


def _contract(job: SlurmJob, given: options.Values, timeout: int | None) -> tuple[int, bool]:
    """Return the minimum runtime, and whether it is the debug lane's. A job expects to run undisturbed to its limit."""
    if (asked := given.get("min-runtime")) is not None:
        return min(asked, timeout or asked), False
    if "debug" in given or ("spare" not in given and _DEBUG.search(job.qos)):
        return UNSET, True
    is_scavenging = bool(job.partitions) and all(_SPARE.search(name) for name in job.partitions)
    if "spare" in given or is_scavenging or _SPARE.search(job.qos):
        return 0, False
    return min(filter(None, ((job.time_min or 0) * SECOND, timeout)), default=UNSET), False


def _typo(reference: str, given: options.Options) -> str | None:
    if not given.problem:
        return None
    mend = f"scontrol update JobId={reference} Comment={shlex.quote(given.mended)}"
    return f"its comment has a bad option, {given.problem}. Mend it with `{mend}`"


def _around_bookings(parts: Sequence[SlurmJob], pools: Pools, now: float, free: Shape) -> tuple[Shape, str | None]:
    """Keep a job inside its reservation in Slurm, or off the nodes that others have reserved before its time limit."""
    job = parts[0]
    if not pools.bookings or free.problem:
        return free, None
    bookings = sorted((each for each in pools.bookings if each.ends > now), key=lambda each: each.starts)
    own = [each for each in bookings if each.name in job.reservation.split(",")]
    if own and own[0].starts > now:
        return free, f"its reservation {own[0].name} begins at {reasons.format_moment(own[0].starts)}"
    if own and own[0].nodes:
        inside = shape(parts, pools, closed=pools.intern(pools.hardware.keys() - own[0].nodes))
        return free if inside.problem else inside, None  # A flexible reservation lets its jobs use other nodes too.
    # Slurm shortens the limit as far as --time-min if that lets the job end in time.
    end = now + (job.time_min or job.time_limit or inf)
    others = [each for each in bookings if each.starts < end and each.nodes]
    found = shape(parts, pools, closed=pools.intern(name for each in others for name in each.nodes))
    if not found.problem:
        return found, None
    first = next((each for each in others if not free.within or each.nodes & free.within), others[0])
    period = f"from {reasons.format_moment(first.starts)} to {reasons.format_moment(first.ends)}"
    remedy = ". A time limit that ends before then lets it start" if first.starts > now else ""
    return free, f"Slurm's reservation {first.name} has the nodes that it needs {period}{remedy}"
