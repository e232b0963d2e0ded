"""Works out, from a workload's pods and owners, its size, its options, whether it may start, and how it ended."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from fairgpu.core.model import State
from fairgpu.errors import BadInput
from fairgpu.executors.kubernetes.settings import Json
from fairgpu.executors.kubernetes.workloads import kinds, marks
from fairgpu.executors.kubernetes.workloads.kinds import Missing, Ref
from fairgpu.executors.kubernetes.workloads.marks import GROUP_SIZE, Find, as_size, marks_of
from fairgpu.executors.kubernetes.workloads.model import STOPPED, Member, Workload
from fairgpu.executors.kubernetes.workloads.seat import BOUND_BY
from fairgpu.spec import UNSET
from fairgpu.text import some
from fairgpu.units import count, parse_duration, parse_saves

T = TypeVar("T")

BUDGET, MIN_RUNTIME, SAVES = "fairgpu/budget", "fairgpu/min-runtime", "fairgpu/saves"
_OPTIONS = [BUDGET, MIN_RUNTIME, SAVES, GROUP_SIZE]
SETTLE = 10.0  # A group whose size nothing gives is taken to be whole once no pod has joined for so many seconds.
UNREADABLE = "fairgpu cannot read the object that owns it: an administrator must see the server's log"


@dataclass(eq=False, slots=True)
class Group(Workload):
    """A workload, with what is needed to keep it up to date."""

    sized_by: Ref | None = None
    jobs: dict[str, Ref] = field(default_factory=dict)  # These Jobs, by name, have made its pods.
    whole: "Group | None" = None  # This single pod was split off from that group.
    apart: dict[str, Member] = field(default_factory=dict)  # These pods were split off from this group.
    earlier: frozenset[str] = frozenset()  # These pods are left over from an earlier run under the same name.
    last_end: State = State.CANCELLED  # The last pod to vanish had ended in this way.
    grown: float = 0  # The last waiting pod joined at this time on the monotonic clock.
    # `review` fills in the rest.
    owners: list[Json] = field(default_factory=list)
    is_size_guessed: bool = False
    ended: float | None = None  # It reached its fate at this time, if Kubernetes says when.
    budget: str = ""
    min_runtime: int = UNSET
    saves: int | None = None

    @property
    def key(self) -> tuple[str, Ref]:
        return self.namespace, Ref(self.kind, self.name, "" if self.kind.endswith("-group") else self.uid)

    @property
    def running(self) -> list[Member]:
        return [each for each in self.members.values() if each.pod.node and each.stays]


def review(group: Group, find: Find, now: float) -> bool:
    """Bring the group up to date. False means that an object which it needs has not been read yet."""
    waiting, running = group.waiting, group.running
    live = [*waiting, *running]
    is_owned = group.kind in kinds.KINDS
    owner = find(Ref(group.kind, group.name.partition(":")[0], group.uid)) if is_owned else Missing.NOT_INSTALLED
    found = [find(ref) for ref in group.jobs.values()]
    sizer = find(group.sized_by) if group.sized_by else Missing.NOT_INSTALLED
    if any(each is Missing.NOT_YET for each in (owner, sizer, *found)):
        return False
    jobs = [each for each in found if isinstance(each, dict)]
    group.owners = [owner, *(job for job in jobs if job is not owner)] if isinstance(owner, dict) else jobs
    group.requeue = bool(group.owners) and all(map(kinds.replaces_pods, group.owners))
    if any(each is Missing.UNREADABLE for each in (owner, sizer, *found)):
        group.barred = UNREADABLE
        return True
    try:
        _read_options(group, live)
        total = _total(group, live, jobs, sizer, find)
        fault = None
    except BadInput as error:
        total, fault = 1, str(error)
    if isinstance(total, Missing):
        return False
    group.is_size_guessed = total is None
    group.size = _size(group, len(live) if total is None else total, jobs)
    _settle_fate(group, owner, jobs, bool(waiting))
    gates = sorted({gate for each in waiting for gate in each.gates})
    if group.fate:
        group.barred = "it has ended"
    elif any(map(kinds.is_suspended, group.owners)):
        group.barred = "it is suspended in Kubernetes"
    elif fault:
        group.barred = fault
    elif len(live) < group.size:
        group.barred = f"waiting for Kubernetes to make its pods: it has {len(live):,} of {count(group.size, 'pod')}"
    elif gates:
        group.barred = f"waiting for its scheduling gates to be removed: {some(gates)}"
    elif group.is_size_guessed and not running and now < group.grown + SETTLE:
        group.barred = f"waiting to see if more pods join it. The annotation {GROUP_SIZE} would say how many to expect"
    else:
        group.barred = group.setback
    return True


def _total(
    group: Group, live: Sequence[Member], jobs: list[Json], sizer: Json | Missing, find: Find
) -> int | Missing | None:
    """The group begins with so many pods. None means that nothing says."""
    if group.kind in ("pod", "job") or not live:
        return 0
    if given := _option(group, live, GROUP_SIZE, _parse_size):
        return given
    if group.sized_by and isinstance(sizer, dict):
        stage = group.name.partition(":")[2]
        if (declared := kinds.declared_size(group.sized_by.kind, sizer, stage, bool(jobs))) is not None:
            return declared
    by_variables = group.kind in (*kinds.KUBEFLOW, "kubeflow-group")
    if marked := max(marks.marked_size(each.raw, by_variables) or 0 for each in live):
        return marked
    if jobs and (expected := as_size(marks_of(live[0].raw).get(marks.JOBSET_JOBS))):
        return sum(kinds.first_wave(job["spec"]) for job in jobs) + max(expected - len(jobs), 0)
    if not (ref := marks.pod_group(live[0].raw)) or (found := find(ref)) is Missing.NOT_INSTALLED:
        return None
    if isinstance(found, dict):
        return kinds.declared_size(ref.kind, found, "", False)
    if found is Missing.NOT_YET:
        return found
    why = f"its {ref.kind} {ref.name[:253]!r} does not exist: create it, or give its pods the annotation {GROUP_SIZE}"
    raise BadInput(why if found is Missing.GONE else UNREADABLE)


def _size(group: Group, total: int, jobs: list[Json]) -> int:
    """Nobody replaces a pod that has succeeded, or one that runs as a job of its own."""
    others = total - sum(kinds.first_wave(job["spec"]) for job in jobs)
    if group.owners and not group.is_size_guessed:
        others -= sum(each.end is State.SUCCEEDED for each in _without_jobs(group))
    apart = sum(each.stays for each in group.apart.values())
    return max(sum(map(kinds.pods_wanted, jobs)) + max(others, 0) - apart, 1)


def _without_jobs(group: Group) -> list[Member]:
    owners = ((each, kinds.owner_of(each.raw["metadata"])) for each in group.members.values())
    return [each for each, owner in owners if not (owner and owner.kind == "job") and each.uid not in group.earlier]


def _settle_fate(group: Group, owner: Json | Missing, jobs: list[Json], has_waiting: bool) -> None:
    if group.fate and not has_waiting:  # Deleting what has ended does not change how it ended.
        return
    if group.fate:
        group.earlier = frozenset(uid for uid, each in group.members.items() if each.pod.over)
    ends = [kinds.end_of(job) for job in jobs]
    if isinstance(owner, dict):
        end = kinds.end_of(owner)
        # One stage of a JobSet can be done long before the rest.
        if not end and group.kind == "jobset" and ends and all(it and it[0] is State.SUCCEEDED for it in ends):
            end = None if has_waiting or _has_unmade_jobs(group, owner, jobs) else ends[-1]
    elif owner is Missing.GONE:
        end = State.CANCELLED, None
    else:
        ends += [(each.end, each.finished) if each.end else None for each in _without_jobs(group)]
        order = (State.FAILED, State.CANCELLED, State.SUCCEEDED)
        known = sorted(filter(None, ends), key=lambda it: (order.index(it[0]), -(it[1] or 0)))
        end = None if len(known) < len(ends) else known[0] if known else (group.last_end, None)
    group.fate, group.ended = end or (None, None)


def _has_unmade_jobs(group: Group, jobset: Json, jobs: list[Json]) -> bool:
    declared = kinds.declared_size("jobset", jobset, group.name.partition(":")[2], True)
    return sum(kinds.first_wave(job["spec"]) for job in jobs) < (declared or 0)


def _read_options(group: Group, live: Sequence[Member]) -> None:
    if live:
        group.budget = _option(group, live, BUDGET, str) or ""
        asked = _option(group, live, MIN_RUNTIME, parse_duration)
        group.min_runtime = UNSET if asked is None else asked
        group.saves = _option(group, live, SAVES, parse_saves)
        _refuse_unknown_keys([*(each.raw for each in live), *group.owners])


def _refuse_unknown_keys(subjects: list[Json]) -> None:
    """A mistyped key would be ignored, and work that was meant to be spare, or to save, would run on other terms."""
    keys = {key for subject in subjects for key in marks_of(subject) if key.startswith(("fairgpu/", "fairgpu."))}
    if key := min(keys - {*_OPTIONS, STOPPED, BOUND_BY}, default=None):
        raise BadInput(f"fairgpu has no label or annotation {key}: remove it, or use one of {', '.join(_OPTIONS)}")


def _option(group: Group, live: Sequence[Member], key: str, parse: Callable[[str], T]) -> T | None:
    """The pods that give a value must agree. If none gives one, the objects above them may."""
    above = [[each.raw for each in group.whole.members.values()], group.whole.owners] if group.whole else []
    for subjects in ([each.raw for each in live], group.owners, *above):
        texts = sorted({text for subject in subjects if (text := marks_of(subject).get(key)) is not None})
        try:
            values = {parse(text) for text in texts}
        except BadInput as error:
            raise BadInput(f"its annotation {key} is wrong: {error}") from None
        if len(values) > 1:
            raise BadInput(f"its pods disagree on {key} ({some(texts)}): give them all the same value")
        if values:
            return values.pop()
    return None


def _parse_size(text: str) -> int:
    if (size := as_size(text)) is None:
        raise BadInput(f"{text[:40]!r} is not a number of pods")
    return size


def strangers(group: Group) -> list[Member]:
    """The waiting pods that name another budget than the running ones do, and so may not run at their cost."""
    if not (running := group.running):
        return []
    named = {marks_of(subject).get(BUDGET) for subject in (*(each.raw for each in running), *group.owners)}
    return [each for each in group.waiting if marks_of(each.raw).get(BUDGET) not in (None, *named)]
