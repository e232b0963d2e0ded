"""Every sum and index that the core keeps in step, counted again from the jobs alone."""

from collections import Counter, defaultdict

from fairgpu.core import unsaved
from fairgpu.core.model import NodeState, State
from fairgpu.core.planning.reservation_timing import is_intact
from fairgpu.spec import Resources
from fairgpu.units import WHOLE


def check_indexes(scheduler):
    """Call it after a plan."""
    for name, pool in scheduler.pools.items():
        everyone = [each for job in scheduler.jobs.values() for each in (job, *scheduler.waiting.proxies.of(job))]
        jobs = [job for job in everyone if job.request.pool == name and not job.ineligible]
        live = [job.attempt for job in scheduler.jobs.values() if job.attempt]
        assert pool.nodes == {node.name: node for node in scheduler.nodes.values() if node.pool == name}
        assert all(
            a.exempt == (a.job.watched or not a.slots.keys() <= scheduler.pools[a.pool].nodes.keys()) for a in live
        )
        _check_pool(pool, jobs, live, scheduler.now)
        for node in pool.nodes.values():
            _check_node(node, jobs, live, scheduler.now)
        _check_accounts(pool, jobs, live, scheduler.now)


def accounts(root):
    yield root
    for child in root.children.values():
        yield from accounts(child)


def _is_protected(attempt, now):
    since = attempt.running_since
    promised = attempt.funded and (since is None or now < since + attempt.min_runtime)
    return attempt.notice is None and (promised or attempt.exempt)


def _is_preemptible(attempt, now):
    return attempt.notice is None and not _is_protected(attempt, now)


def _save_delay(job, policy):
    attempt, held = job.attempt, job.reservation
    counts = (
        (attempt.notice is None and not (attempt.may_lose_work or attempt.exempt))
        if attempt
        else (held and not held.debug)
    )
    return unsaved.save_delay(job, policy) if counts else 0


def _total(jobs, node):
    amounts = (job.attempt.on(node.name) if job.attempt else job.request.each for job in jobs)
    return Resources(*map(sum, zip(*amounts, strict=True)))


def _check_pool(pool, jobs, live, now):
    assert all((job.attempt is None) == (job.state is State.QUEUED) for job in jobs)
    assert not any(job.attempt and job.reservation for job in jobs)
    assert set(pool.queue.line_of) == {job for job in jobs if not (job.attempt or job.reservation or job.unplanned)}
    assert set(pool.reservations) == {job.reservation for job in jobs if job.reservation}
    assert all(pool.nodes.get(node.name) is node for r in pool.reservations for node in r.nodes)
    assert pool.reshaped or pool.closing or all(r.cleared or is_intact(r, now) for r in pool.reservations)
    here = [attempt for attempt in live if attempt.pool == pool.name or attempt.slots.keys() & pool.nodes.keys()]
    assert set(pool.exempt) == {attempt for attempt in here if attempt.exempt}
    protected = [attempt for attempt in here if _is_protected(attempt, now) and not attempt.exempt]
    assert {a: at for a, at in pool.protected.items() if not a.exempt} == {a: a.protected_until for a in protected}
    assert all(attempt in pool.protected for attempt in pool.exempt if attempt.staying)

    debugging = Counter()
    for holder in (*protected, *pool.reservations):
        debugging[holder.job.request.user] += holder.debug * (holder.job.attempt or holder.job.request).centigpus
    assert pool.ledger.debugging == debugging
    assert pool.ledger.all_debugging == debugging.total()
    assert set(pool.queue.debug_lines) == {
        line for j, line in pool.queue.line_of.items() if not (j.attempts or j.used_lane) and pool.policy.is_debug(j)
    }

    ready = [node for node in pool.nodes.values() if node.state is NodeState.READY]
    assert dict(pool.room.shapes) == dict(Counter(node.capacity for node in ready))
    assert {(gpus, node) for gpus, nodes in pool.room.by_gpus.items() for node in nodes} == {
        (n.room.gpus, n) for n in ready
    }
    assert {(gpus, node) for gpus, nodes in pool.room.by_obtainable_gpus.items() for node in nodes} == {
        (n.obtainable_gpus, n) for n in ready
    }
    assert set(pool.queue.fresh) <= set(pool.queue.lines) == set(pool.queue.line_of.values())
    assert all(line.need == (job.request.each.gpus, job.min_runtime) for job, line in pool.queue.line_of.items())
    order = list(pool.queue_order(now))
    assert all(pool.count_ahead(order[place], now) == place for place in range(0, len(order), 3))
    assert pool.room.idle_gpus == sum(max(node.room.gpus, 0) for node in ready)
    assert pool.room.idle_centigpus == pool.room.idle_gpus * WHOLE + sum(
        WHOLE - load for node in ready for load in node.shared
    )
    assert pool.room.shared_gpus == sum(len(node.shared) for node in ready)
    assert pool.capacity.level == sum(node.installed.gpus for node in pool.nodes.values())


def _check_node(node, jobs, live, now):
    here = [attempt.job for attempt in live if node.name in attempt.slots]
    reserved = [job.reservation for job in jobs if job.reservation and node in job.reservation.nodes]
    staying = [job for job in here if job.attempt.notice is None] + [r.job for r in reserved if r.cleared]
    assert node.attempts == {job.attempt: job.attempt.on(node.name) for job in here}
    aside = Resources(len(node.outsiders))
    assert list(node.capacity) == [max(amount, 0) for amount in node.installed.minus(node.taken).minus(aside)]
    # A device that is both held and set aside is missing from the capacity already.
    held_aside, kept_aside = (
        Resources(len(node.outsiders.keys() & {d for job in some if job.attempt for d in job.attempt.slots[node.name]}))
        for some in (here, staying)
    )
    fractional = [job.attempt for job in here if job.attempt.on(node.name).fraction]
    assert node.fractional == {
        attempt: _is_preemptible(attempt, now) for attempt in fractional if attempt.notice is None
    }
    held, kept = ({attempt.slots[node.name] for attempt in attempts} for attempts in (fractional, node.fractional))
    coming = [r.job.request.each.fraction for r in node.cleared_for if r.job.request.each.fraction]
    assert len(kept) <= len(node.shared) <= len(kept) + len(coming)
    whole = {device for job in here if job.attempt not in fractional for device in job.attempt.slots[node.name]}
    assert node.contested == whole & {device for (device,) in held}
    usable = {(device,) for device in node.devices if device not in node.outsiders and device not in whole}
    loads = (sum(a.on(node.name).fraction for a in node.fractional if a.slots[node.name] == gpu) for gpu in kept)
    if kept <= usable and max(loads, default=0) <= WHOLE:
        assert sum(node.shared) == _total(staying, node).fraction
    if not coming:
        assert node.preemptible_shared == len(kept - {a.slots[node.name] for a in fractional if _is_protected(a, now)})
    assert node.free == node.capacity.plus(held_aside).minus(_total(here, node)).minus(Resources(len(held)))
    assert (
        node.room[:3]
        == node.capacity.plus(kept_aside).minus(_total(staying, node)).minus(Resources(len(node.shared)))[:3]
    )
    assert node.room.fraction == max((WHOLE - load for load in node.shared), default=0) >= 0
    assert node.preemptible_gpus == sum(
        job.attempt.on(node.name).gpus for job in here if _is_preemptible(job.attempt, now)
    )
    assert all(attempt.staying == (attempt.notice is None) for attempt in node.attempts)
    assert node.obtainable_gpus == node.room.gpus + node.preemptible_gpus + node.preemptible_shared
    ends = sorted(a.preemptible_at(now) for a in node.attempts if a.staying for _ in a.slots[node.name])
    # No search may skip a node that would do.
    assert all(bound <= end for bound, end in zip(node.protected_until, ends, strict=True))
    assert Counter(node.cleared_for) == Counter(r for r in reserved if r.cleared)
    assert [r for r in reserved if not r.cleared] == ([node.reservation] if node.reservation else [])


def _check_accounts(pool, jobs, live, now):
    sums, preemptible, waiting, lines = defaultdict(Counter), defaultdict(set), defaultdict(set), defaultdict(set)
    for job in jobs:
        for account in pool.ledger.budget(job.request.budget).lineage if job.funded and not job.proxy_for else ():
            sums[account].update(wanted=job.request.centigpus)
    queued = [job for job in jobs if not (job.attempt or job.unplanned)]
    for job in (*queued, *(attempt.job for attempt in live if attempt.pool == pool.name)):
        attempt, holder = job.attempt, job.attempt or job.request
        assert not attempt or attempt.funded == job.funded
        payer, size = pool.ledger.payer(holder, job.funded), holder.centigpus
        for account in pool.ledger.budget(holder.budget).lineage:
            sums[account].update(all_centigpus=size * bool(attempt or job.reservation))
        save_delay = _save_delay(job, pool.policy)
        for account in payer.lineage:
            sums[account].update(
                save_delay=size * min(save_delay, pool.policy.lookahead),
                unsaving_centigpus=size * (save_delay > pool.policy.max_min_runtime),
            )
            if job.reservation:
                sums[account].update(centigpus=size, reserved_time=size * job.min_runtime)
            elif not attempt:
                waiting[account.parent].add(account)
                lines[payer].add(pool.queue.line_of[job])
            elif attempt.exempt and attempt.staying:
                sums[account].update(used=size, centigpus=size)
            elif _is_protected(attempt, now):
                until = attempt.protected_until
                sums[account].update(used=size, centigpus=size, protected_centigpus=size, protected_until=size * until)
            elif _is_preemptible(attempt, now):
                sums[account].update(used=size, centigpus=size, preemptible_centigpus=size)
                preemptible[account].add(attempt)
            else:
                sums[account].update(used=size)
    for account in (*accounts(pool.ledger.funded), *accounts(pool.ledger.spare)):
        for name in (
            "centigpus",
            "all_centigpus",
            "reserved_time",
            "protected_centigpus",
            "protected_until",
            "preemptible_centigpus",
            "save_delay",
            "unsaving_centigpus",
        ):
            assert getattr(account, name) == sums[account][name], name
        assert (account.used.level, account.wanted.level) == (sums[account]["used"], sums[account]["wanted"])
        assert set(account.preemptible) == preemptible[account]
        planned = sum(attempt.centigpus for attempt in account.staying if not attempt.exempt)
        assert planned == account.protected_centigpus + account.preemptible_centigpus
        assert set(account.waiting) == waiting[account]
        assert set(account.lines.values()) == lines[account]
        assert account.millicpus == sum(
            len(a.slots) * (a.each.millicpus or 1000) for a in account.staying if not a.centigpus
        )
        below = [line for line in pool.queue.lines if account in line.account.lineage]
        assert account.gpu_lines == sum(line.jobs[0].request.centigpus > 0 for line in below)
        assert account.needs == Counter(line.need for line in below)
        for line in account.lines.values():
            queued = [job for job, its in pool.queue.line_of.items() if its is line]
            assert line.jobs == sorted(queued, key=_turn)


def _turn(job):
    born = (job.array, job.index) if job.reported and job.array else (job.id, 0)
    return -job.request.priority, not job.request.min_runtime and job.lost, born
