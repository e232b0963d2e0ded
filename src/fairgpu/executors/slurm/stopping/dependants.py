"""Keeps other jobs waiting for one that may exit only because it was told to stop.

Until it is requeued, Slurm takes such a job for ended, and would release or fail its dependants for good. A hold does
not prevent that. So meanwhile each of their conditions on it is replaced with `after:ID+MINUTES`, which waits for two
years. The minutes encode the original, so it can be restored from Slurm alone.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fairgpu.errors import Unavailable
from fairgpu.executors.slurm import updates
from fairgpu.executors.slurm.commands import Refused, run
from fairgpu.executors.slurm.queue import read_jobs, squeue
from fairgpu.executors.slurm.records import FINAL

_KINDS = ("afterok", "afterany", "afternotok", "aftercorr", "singleton")  # Each is one bit of the minutes.
_EITHER = 1 << len(_KINDS)  # This bit says that any one of the job's conditions is enough.
_MINUTES = 1_000_000
_TRIES = 6  # Slurm refuses some updates at random.


@dataclass(frozen=True)
class Guard:
    """A job that is being stopped."""

    reference: str
    raw_ids: list[str]
    user: str
    name: str


class Condition(NamedTuple):
    kind: str
    target: str  # This is like 18, 18_3 or 18_*, and is empty for a singleton.


def settle(guards: Sequence[Guard], tainted: str | None = None) -> None:
    """Replace the conditions on these jobs, and restore all others. Raise Refused if Slurm will not.

    Slurm remembers for good that a task of an array failed, even if it is requeued. If that has just happened to
    the task `tainted`, conditions on its whole array become conditions on the tasks that are left.
    """
    array = tainted.partition("_")[0] if tainted and "_" in tainted else None
    left = {f"{array}_*": _tasks_left(array, guards)} if array else {}
    complaints = ""
    for _ in range(_TRIES):
        if not (changes := list(_changes(guards, left))):
            return
        complaints = updates.send(changes)
    raise Refused(f"Slurm would not change the dependency of job {changes[0]['JobId']}: {complaints}")


def restore_all() -> None:
    settle([])


def as_written(dependency: str) -> str:
    """Return a job's dependency as it is when no stop is under way."""
    if not any(map(_bits, re.split("[,?]", dependency))):
        return dependency
    return _written(_conditions(dependency), _joint(dependency), {})


def rewritten(
    dependant: str,
    dependency: str,
    guards: Sequence[Guard],
    namesake: str | None = None,
    left: dict[str, list[str]] | None = None,
) -> str | None:
    """Return the dependency that a job should have now, or None if it has it. `namesake` holds up its singleton."""
    joint = _joint(dependency)
    conditions = _conditions(dependency)
    if not conditions or (joint == "," and "(failed)" in dependency):
        return None
    if len(conditions) == 1:
        joint = "?" if conditions[0].kind == "afternotok" and left else ","
    spread = "afterok" if joint == "," else "afternotok"  # All the tasks must succeed, or any of them must fail.
    conditions = [
        Condition(kind, each)
        for kind, target in conditions
        for each in (kind == spread and (left or {}).get(target)) or [target]
    ]
    guarded = {each: each.target for each in conditions if any(_is_on(each, dependant, guard) for guard in guards)}
    if namesake:
        guarded[Condition("singleton", "")] = namesake
    wanted = _written(conditions, joint, guarded)
    present = {text.removesuffix("(unfulfilled)") for text in re.split("[,?]", dependency) if "(failed)" not in text}
    return None if set(wanted.split(joint)) == present else wanted


def _changes(guards: Sequence[Guard], left: dict[str, list[str]]) -> Iterator[updates.Update]:
    rows = squeue("--array", "--states=PENDING", "--format=%i %u %E")
    waiting = [row.split() for row in rows.splitlines() if len(row.split()) == 3 and not row.endswith("(null)")]
    users = {guard.user for guard in guards}
    singletons = [id for id, user, text in waiting if user in users and "singleton" in as_written(text)]
    by_name = {(guard.user, guard.name): guard.reference for guard in guards}
    namesakes = {id: by_name.get((job.user, job.name)) for id, job in read_jobs(singletons).items()}
    wanted = {id: new for id, _, text in waiting if (new := rewritten(id, text, guards, namesakes.get(id), left))}
    alike = defaultdict(list)
    for id, job in read_jobs({id.partition("_")[0] for id in wanted}).items():
        if id in wanted:
            alike[wanted[id]].append(job)
    for dependency, jobs in alike.items():
        yield from updates.of_jobs(jobs, {"Dependency": dependency})


def _bits(condition: str) -> int:
    """Return what one of our own conditions stands for, or 0 for any other."""
    found = re.match(r"after:[^+]+\+([0-9]+)", condition)
    return bits if found and 0 < (bits := int(found[1]) - _MINUTES) < 2 * _EITHER else 0


def _joint(dependency: str) -> str:
    return "?" if "?" in dependency or _bits(dependency) & _EITHER else ","


def _conditions(dependency: str) -> list[Condition]:
    conditions = []
    for text in re.split("[,?]", dependency):
        if text.endswith("(failed)"):
            continue
        kind, _, target = text.partition("(")[0].partition(":")
        if bits := _bits(text):
            job = target.partition("+")[0]
            kinds = [each for bit, each in enumerate(_KINDS) if bits >> bit & 1]
            conditions += [Condition(each, "" if each == "singleton" else job) for each in kinds]
        else:
            conditions.append(Condition(kind, target))
    return conditions


def _written(conditions: Collection[Condition], joint: str, guarded: dict[Condition, str]) -> str:
    """Slurm keeps one `after` for each job, so the conditions on one job share it."""
    bits: dict[str, int] = defaultdict(lambda: _EITHER if joint == "?" else 0)
    for condition in conditions:
        if condition in guarded:
            bits[guarded[condition]] |= 1 << _KINDS.index(condition.kind)
    plain = [":".join(filter(None, each)) for each in conditions if each not in guarded]
    return joint.join([*(f"after:{target}+{_MINUTES + each}" for target, each in bits.items()), *plain])


def _is_on(condition: Condition, dependant: str, guard: Guard) -> bool:
    if condition.kind not in _KINDS:
        return False
    array, _, index = guard.reference.partition("_")
    if index and condition.target == f"{array}_*":
        return condition.kind != "aftercorr" or dependant.partition("_")[2] in ("", index)
    return condition.target in (guard.reference, *guard.raw_ids)


def _tasks_left(array: str, guards: Sequence[Guard]) -> list[str]:
    """List an array's unfinished tasks, unless one of the others has really failed, or nobody knows."""
    try:
        rows = run("sacct", "--noheader", "--parsable2", "--allocations", f"--jobs={array}", "--format=JobID,State")
    except (Refused, Unavailable):
        return []
    states = {id: state.partition(" ")[0] for id, _, state in (row.partition("|") for row in rows.splitlines())}
    known = {id: job.state for id, job in read_jobs([array]).items()}
    known |= {guard.reference: "PENDING" for guard in guards if guard.reference in known}
    if any(state in FINAL - {"COMPLETED"} for state in (states | known).values()):
        return []
    return [id for id, state in known.items() if state != "COMPLETED"]
