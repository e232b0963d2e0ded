"""Sorts other tools' pods into workloads, and reviews each workload soon after anything about it has changed."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from fairgpu.core.model import State
from fairgpu.executors.base import AttemptId, JobGone, Observation
from fairgpu.executors.kubernetes.api import Api
from fairgpu.executors.kubernetes.manifest import INSTALLATION
from fairgpu.executors.kubernetes.pods import Pod
from fairgpu.executors.kubernetes.settings import SCHEDULER, Json, Settings
from fairgpu.executors.kubernetes.workloads.events import Events
from fairgpu.executors.kubernetes.workloads.kinds import Missing, Ref, is_suspended
from fairgpu.executors.kubernetes.workloads.layout import Layout
from fairgpu.executors.kubernetes.workloads.marks import GROUP_SIZE, identify
from fairgpu.executors.kubernetes.workloads.model import Member, Spawn, Workload, parse_reference
from fairgpu.executors.kubernetes.workloads.needs import read_needs
from fairgpu.executors.kubernetes.workloads.owners import Owners
from fairgpu.executors.kubernetes.workloads.reports import Reports
from fairgpu.executors.kubernetes.workloads.review import SETTLE, UNREADABLE, Group, review, strangers

log = logging.getLogger(__name__)

GATHER = 0.05  # Changes are gathered for so many seconds, so that a gang is not reviewed once for each of its pods.
BATCH = 100  # Other work gets a turn after so many reviews.
_BYPASSED = "it was given its node by something other than fairgpu, so it has no contract and no budget is charged"
_GUESSED = (
    "nothing says how many pods its group has, so those that exist start together once no more join. "
    f"To make sure that it starts whole, give its pods the annotation {GROUP_SIZE}"
)


class Workloads:
    def __init__(
        self, api: Api, settings: Settings, layout: Layout, report: Callable[[Observation], None], spawn: Spawn
    ) -> None:
        self.ready = asyncio.Event()  # Until it is set, a workload may be missing or lack members.
        self.on_change: Callable[[Workload], None] = lambda _: None
        self.events = Events(api, spawn)
        self._govern, self._layout, self._report = settings.govern, layout, report
        self._owners = Owners(api, spawn, self._owner_changed)
        self._reports = Reports(settings.govern, layout, self.events, report)
        self._groups: dict[tuple[str, Ref], Group] = {}
        self._by_reference: dict[str, Group] = {}
        self._of_pod: dict[str, Group] = {}
        self._unsorted: dict[str, Member] = {}
        self._ungoverned: set[str] = set()
        self._claims: dict[str, AttemptId] = {}
        self._changed: dict[Group, None] = {}
        self._unread: set[Group] = set()  # These wait for an object to be read.
        self._readers: defaultdict[tuple[str, str], dict[str, set[Group]]] = defaultdict(dict)
        self._reads: dict[Group, set[Ref]] = {}  # This and `_readers` say which group depends on which object.
        self._expected = False  # The controller has said which workloads it has jobs for.
        self._wake = asyncio.Event()
        if not self._govern:
            self.ready.set()

    # For attempts.

    def get(self, reference: str) -> Workload | None:
        if (group := self._by_reference.get(reference)) and group in self._changed and self.ready.is_set():
            self._review(group)
        return self._by_reference.get(reference)

    def of_pod(self, uid: str) -> Workload | None:
        return self._of_pod.get(uid)

    def claim(self, reference: str, attempt: AttemptId) -> None:
        self._claims[reference] = attempt
        if (group := self._by_reference.get(reference)) and group.attempt != attempt:
            group.attempt = attempt
            self._touch(group)

    def unclaim(self, reference: str) -> None:
        self._claims.pop(reference, None)
        if group := self._by_reference.get(reference):
            group.attempt = None
            if group in self._reports:
                self._reports.repeat(group)
            self._touch(group)

    def touch(self, workload: Workload) -> None:
        if group := self._by_reference.get(workload.reference):
            self._touch(group)

    def tell_owners(self, workload: Workload, reason: str, message: str) -> None:
        """`kubectl describe` cannot show the Events of pods that are gone."""
        for owner in self._by_reference[workload.reference].owners:
            self.events.record(owner, reason, message, warning=True)

    def gang(self, workload: Workload) -> list[Member]:
        """The pods that must now start together."""
        return [] if workload.barred else workload.waiting

    def late(self, workload: Workload) -> list[Member]:
        """The pods that may join the workload's running attempt."""
        group = self._by_reference[workload.reference]
        barred = {each.uid for each in strangers(group)}
        if group.fate or any(map(is_suspended, group.owners)):
            return []
        return [each for each in group.waiting if not each.gates and each.uid not in barred]

    def split_off(self, member: Member) -> None:
        """Make a waiting pod a job of its own, since its workload's attempt has no room for it."""
        if (whole := self._of_pod.get(member.uid)) and whole.kind != "pod":
            self._group(member.namespace, Ref("pod", member.name, member.uid), member.uid)
            member = whole.members[member.uid]
            self._leave(member.uid)
            self._join(member, whole)

    # For the controller.

    def expect(self, jobs: Mapping[str, str]) -> None:
        for reference, user in jobs.items():
            namespace, kind, name, uid = parse_reference(reference)
            key = Ref(kind, name, "" if kind.endswith("-group") else uid)
            if namespace in self._govern and (group := self._group(namespace, key, uid)).uid == uid:
                self._reports.repeat(group)
            else:
                self._report(JobGone(user, reference))
        for group in self._groups.values():
            if group in self._reports:
                self._reports.repeat(group)
                self._touch(group)
        self._expected = True
        self._wake.set()

    def explain(self, reasons: Mapping[str, str]) -> None:
        for reference, reason in reasons.items():
            if group := self._by_reference.get(reference):
                self._reports.explain(group, reason)

    def set_drained(self, node: str, is_drained: bool) -> None:
        self._layout.set_drained(node, is_drained)

    # For the mirror of pods.

    def see(self, pod: Pod, raw: Json) -> None:
        metadata = raw["metadata"]
        if not self._govern or raw["spec"].get("schedulerName") != SCHEDULER:
            return
        if INSTALLATION in metadata.get("labels", {}) and pod.uid not in self._of_pod:
            return  # A server made it, even if it was not this one.
        if metadata["namespace"] not in self._govern:
            self._refuse(pod, raw)
        else:
            metadata.pop("managedFields", None)
            member, group = Member(pod, raw, read_needs(raw)), self._of_pod.get(pod.uid)
            # A pod that has a node keeps its workload, whatever is done to its labels.
            if group and not (member.waits and not group.attempt and _is_relabelled(group.members[pod.uid], member)):
                self._keep(group, member)
            else:
                self._leave(pod.uid)
                self._unsorted[pod.uid] = member
                self._wake.set()

    def drop(self, uid: str) -> None:
        if group := self._of_pod.get(uid):
            group.last_end = group.members[uid].end or State.CANCELLED
        self._leave(uid)
        self._unsorted.pop(uid, None)
        self._ungoverned.discard(uid)
        self.events.forget(uid)

    def keep_only(self, uids: set[str]) -> None:
        for uid in (self._of_pod.keys() | self._unsorted.keys() | self._ungoverned) - uids:
            self.drop(uid)

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            await asyncio.sleep(GATHER)
            self._wake.clear()
            if self._expected:
                await self._catch_up()

    async def follow_nodes(self) -> None:
        """Shapes change with the nodes and volumes. The longer the queue, the less often it is gone through."""
        version = self._layout.version
        while True:
            await asyncio.sleep(1 + len(self._groups) / 500)
            if version != self._layout.version:
                version = self._layout.version
                for group in self._groups.values():
                    if group in self._reports and not group.attempt:
                        self._touch(group)

    # The rest.

    async def _catch_up(self) -> None:
        unsure = [self._sort(member) for member in list(self._unsorted.values())].count(Missing.NOT_YET)
        if unsure and not self.ready.is_set():  # A workload that seems to have no pods would be given up.
            return
        for number, group in enumerate(list(self._changed), 1):
            if group in self._changed:
                self._review(group)
            if number % BATCH == 0:
                await asyncio.sleep(0)
        if not self._unread:
            self.ready.set()

    def _sort(self, member: Member) -> Missing | None:
        try:
            found = identify(member.raw, partial(self._owners.find, member.namespace))
        except (LookupError, TypeError, AttributeError):  # Its owner's definition has no schema.
            found = Missing.UNREADABLE
        if isinstance(found, Missing):
            if found is Missing.UNREADABLE and member.waits:
                self.events.explain(member.raw, UNREADABLE)
            return found
        del self._unsorted[member.uid]
        self.events.withdraw(member.uid)
        group = self._group(member.namespace, found.group, member.uid)
        if member.stays or not group.sized_by:
            group.sized_by = found.sized_by or group.sized_by
        if found.job and (member.stays or found.job.name not in group.jobs):
            group.jobs[found.job.name] = found.job
        if member.pod.node and member.stays and not group.attempt and self.ready.is_set():
            self.events.tell(member, "Bypassed", _BYPASSED, warning=True)
        self._join(member, group)
        return None

    def _group(self, namespace: str, key: Ref, first_pod: str) -> Group:
        if (group := self._groups.get((namespace, key))) is None:
            group = self._groups[namespace, key] = Group(namespace, key.kind, key.name, key.uid or first_pod)
            group.attempt = self._claims.get(group.reference)
            self._by_reference[group.reference] = group
        return group

    def _join(self, member: Member, group: Group) -> None:
        single = self._groups.get((member.namespace, Ref("pod", member.name, member.uid)))
        if single and single is not group:
            single.whole, group = group, single
        self._of_pod[member.uid] = group
        if member.waits:
            group.grown = time.monotonic()
        self._keep(group, member)

    def _keep(self, group: Group, member: Member) -> None:
        group.members[member.uid] = member
        self._touch(group)
        if group.whole:
            group.whole.apart[member.uid] = member
            self._touch(group.whole)

    def _leave(self, uid: str) -> None:
        if group := self._of_pod.pop(uid, None):
            del group.members[uid]
            self._touch(group)
            if group.whole:
                group.whole.apart.pop(uid, None)
                self._touch(group.whole)

    def _refuse(self, pod: Pod, raw: Json) -> None:
        if pod.node or pod.over:
            self.drop(pod.uid)
            return
        self._ungoverned.add(pod.uid)
        self.events.explain(
            raw,
            f"fairgpu does not govern namespace {raw['metadata']['namespace']}, so it may charge no budget and this "
            "pod will not run: ask an administrator to add it to kubernetes.govern, or remove schedulerName",
        )

    def _touch(self, group: Group) -> None:
        if self._groups.get(group.key) is group:
            self._changed[group] = None
            self._wake.set()

    def _owner_changed(self, namespace: str, kind: str, name: str | None) -> None:
        readers = self._readers[namespace, kind]
        for groups in readers.values() if name is None else [readers.get(name, set())]:
            for group in groups:
                self._touch(group)
        if self._unsorted:
            self._wake.set()

    def _review(self, group: Group) -> None:
        del self._changed[group]
        self._stop_reading(group)
        for member in strangers(group) if group.attempt else ():
            self.split_off(member)
        now = time.monotonic()
        try:
            if not review(group, partial(self._read, group), now):
                self._unread.add(group)
                group.barred = "its owner has yet to be read"
                return
            self._reports.update(group)
        except Exception:  # One workload must not stop the others.
            log.exception("Cannot review %s", group.reference)
            group.barred = "fairgpu cannot make sense of it: an administrator must see the server's log"
        if group.is_size_guessed and not group.attempt and (waiting := group.waiting):
            for member in waiting:
                self.events.tell(member, "GroupSizeUnknown", _GUESSED, warning=True)
            if now < group.grown + SETTLE:
                asyncio.get_running_loop().call_later(group.grown + SETTLE + GATHER - now, self._touch, group)
        self.on_change(group)
        if not (group.members or group.apart or group.attempt or group in self._reports):
            self._stop_reading(group)
            self._changed.pop(group, None)
            del self._groups[group.key], self._by_reference[group.reference]

    def _read(self, group: Group, ref: Ref) -> Json | Missing:
        self._reads.setdefault(group, set()).add(ref._replace(uid=""))
        self._readers[group.namespace, ref.kind].setdefault(ref.name, set()).add(group)
        return self._owners.find(group.namespace, ref)

    def _stop_reading(self, group: Group) -> None:
        self._unread.discard(group)
        for ref in self._reads.pop(group, ()):
            readers = self._readers[group.namespace, ref.kind]
            readers[ref.name].remove(group)
            if not readers[ref.name]:
                del readers[ref.name]


def _is_relabelled(before: Member, after: Member) -> bool:
    old, new = before.raw["metadata"], after.raw["metadata"]
    return any(old.get(part) != new.get(part) for part in ("labels", "annotations", "ownerReferences"))
