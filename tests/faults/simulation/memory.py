"""A controller's memory must equal what a restart would rebuild."""

from dataclasses import fields

from fairgpu.controller.lab import load
from tests.faults.simulation.world import require
from tests.support.recount import check_indexes

_NOT_STORED = {"revised", "idle", "debt", "made_room"}
_LINKS = {"job", "attempt", "reservation", "proxy_for", "nodes"}


def compare_with_a_rebuild(server):
    lab = server.controller.lab
    check_indexes(lab.scheduler)
    with server.unharmed():
        ours, rebuilt = portrait(lab), portrait(_rebuild(server.controller))
    for key in ours | rebuilt:
        require(ours.get(key) == rebuilt.get(key), f"memory: {key} is {ours.get(key)}, but {rebuilt.get(key)} rebuilt")


def _rebuild(controller):
    """Its first plan would end the protections that have run out, and with them their time in the lane."""
    now = controller.lab.scheduler.now
    rebuilt, commits = load(controller.store, controller.policy, now)
    require(commits == controller.commits, f"memory: {controller.commits} commits, but {commits} rebuilt")
    for pool in rebuilt.scheduler.pools.values():
        for attempt in [attempt for attempt in pool.protected if attempt.preemptible_at(now) <= now]:
            pool.unprotect(attempt, now)
    return rebuilt


def portrait(lab):
    scheduler, now = lab.scheduler, lab.scheduler.now
    facts = {
        "counters": (lab.jobs.last_id, lab.repairs._last_id, lab.windows._last_id, +lab.jobs.per_user),
        "budgets": (list(scheduler.tree), lab.budgets.version, lab.budgets.grants),
        "nodes": (dict(lab.nodes), lab.nodes.past_drains, dict(lab.repairs), dict(lab.windows)),
        "pools": (lab.nodes.successors, [lab.nodes.outside_use(name) for name in sorted(lab.nodes)]),
    }
    for id, record in lab.jobs.items():
        job, held = record.job, record.job.reservation
        facts |= _fields(f"job {id}", job)
        facts[f"job {id} notes"] = record.payload, [record.details[each.number] for each in record.attempts]
        facts[f"job {id} origin"] = record.first_job, record.earlier_attempts
        facts[f"job {id} reservation"] = held and ([node.name for node in held.nodes], _fields("its", held))
        for attempt in record.attempts:
            facts |= _fields(f"attempt {id}.{attempt.number}", attempt)
    for id, array in lab.jobs.arrays.items():
        groups = (array.tasks.values(), array.holding, array.admitted if array.at_once else (), array.next_up)
        facts[f"array {id}"] = +array.ends, [sorted(job.id for job in group) for group in groups]
    for name, node in scheduler.nodes.items():
        facts[f"node {name}"] = node.state, node.free, node.room, sorted(attempt.job.id for attempt in node.attempts)
    for name, pool in scheduler.pools.items():
        for path, account in (*_accounts("funded", pool.ledger.funded), *_accounts("spare", pool.ledger.spare)):
            for meter in ("used", "wanted", "blocked", "unsaved", "debugged"):
                facts[f"{name} {path} {meter}"] = getattr(account, meter).total(now) or None
            facts[f"{name} {path} save_delay"] = account.save_delay or None
        facts[f"{name} capacity"] = pool.capacity.total(now) or None
    return facts


def _fields(name, thing):
    return {f"{name} {f.name}": getattr(thing, f.name) for f in fields(thing) if f.name not in _NOT_STORED | _LINKS}


def _accounts(path, account):
    yield path, account
    for name, child in account.children.items():
        yield from _accounts(f"{path}/{name}", child)
