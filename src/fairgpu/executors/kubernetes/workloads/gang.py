"""Pods that are bound together: which of them may share a node, and a search for nodes that hold them all."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce

from fairgpu.core.admission import describe
from fairgpu.core.parts import arrange
from fairgpu.executors.kubernetes.workloads.filters import Filter
from fairgpu.executors.kubernetes.workloads.layout import Host, Layout
from fairgpu.executors.kubernetes.workloads.needs import Needs
from fairgpu.executors.kubernetes.workloads.selectors import HOSTNAME, NODE_NAME, PodTerm
from fairgpu.executors.kubernetes.workloads.storage import Mount
from fairgpu.spec import Resources
from fairgpu.units import count

Room = Callable[[Host], Resources]

_OTHER_VALUE = "?"


def kinds_of(layout: Layout, members: Sequence[Needs]) -> list[Needs]:
    """Drop the names, and the labels that no rule asks about, so that the pods of one template are equal."""
    if (known := layout.until_capacity_changes.get("labels")) is None:
        known = layout.until_capacity_changes["labels"] = _mentioned(layout.repelling)
    own = _mentioned({term for member in members for term in _terms(member)})

    def relevant(labels: tuple[tuple[str, str], ...]) -> Iterator[tuple[str, str]]:
        for key, value in labels:
            if key in known or key in own:
                yield key, value if value in known.get(key, ()) or value in own.get(key, ()) else _OTHER_VALUE

    return [member._replace(uid="", name="", labels=tuple(relevant(member.labels))) for member in members]


def _terms(pod: Needs) -> tuple[PodTerm, ...]:
    return *pod.affinity, *pod.anti_affinity, *(spread.term for spread in pod.spreads)


def _mentioned(terms: Iterable[PodTerm]) -> dict[str, set[str]]:
    values: dict[str, set[str]] = {}
    for term in terms:
        for requirement in term.selector:
            values.setdefault(requirement.key, set()).update(requirement.values)
    return values


class Kind:
    """Members that are interchangeable."""

    def __init__(self, needs: Needs, number: int, rules: Filter) -> None:
        self.needs, self.number, self.rules, self.resources = needs, number, rules, needs.resources

    def clashes(self, other: "Kind") -> bool:
        """Whether a member of each kind must not share a node."""
        ours, theirs = self.needs, other.needs
        return (
            any(port.collides(another) for port in ours.ports for another in theirs.ports)
            or any(map(theirs.is_selected, ours.anti_affinity))
            or any(map(ours.is_selected, theirs.anti_affinity))
        )


class Load:
    """The members that would share one node."""

    def __init__(self, members: Sequence[Kind]) -> None:
        self.kinds = Counter(members)
        self.resources = total(members)
        self.extras: Counter[str] = Counter()
        for kind, number in self.kinds.items():
            self.extras.update({name: amount * number for name, amount in kind.needs.extras})
        self.mounts = {(kind.needs.namespace, it.claim): it for kind in self.kinds for it in kind.rules.mounts}
        self.clashes = any(
            kind.clashes(other)
            for kind, number in self.kinds.items()
            if kind.needs.ports or kind.needs.anti_affinity
            for other in self.kinds
            if other is not kind or number > 1
        )


def total(members: Iterable[Kind]) -> Resources:
    return reduce(Resources.plus, (member.resources for member in members), Resources())


class Gang:
    """It holds until the layout changes. Make it from the result of `kinds_of`."""

    def __init__(self, layout: Layout, members: Sequence[Needs]) -> None:
        self.layout = layout
        numbers = Counter(members)
        kinds = {needs: Kind(needs, number, Filter(layout, needs, numbers)) for needs, number in numbers.items()}
        self.kinds, self.members = list(kinds.values()), [kinds[needs] for needs in members]
        self.together: set[str] = set()  # All the members' nodes must agree on these labels.
        problems = [*(kind.rules.problem for kind in self.kinds), *self._bonds()]
        self.problem = next(filter(None, problems), None)

    def _bonds(self) -> Iterator[str]:
        """Note what keeps the members together, and yield a sentence for each rule among them that we cannot keep."""
        for mount, users in Counter(mount for kind in self.members for mount in kind.rules.mounts).items():
            if users > 1 and mount.one_pod:
                yield f"{users} of its pods mount the claim {mount.claim}, which is ReadWriteOncePod"
            elif users > 1 and mount.one_node:
                self.together.add(NODE_NAME)
        for kind in (kind for kind in self.kinds if _terms(kind.needs)):
            others = [other.needs for other in self.kinds if other is not kind or kind.number > 1]
            among_us = {term for term in _terms(kind.needs) if any(other.is_selected(term) for other in others)}
            keys = (term.topology for term in among_us.intersection(kind.needs.affinity))
            self.together.update(NODE_NAME if key == HOSTNAME else key for key in keys)
            for term in kind.needs.anti_affinity:
                if term in among_us and term.topology != HOSTNAME:
                    yield f"fairgpu can keep a group's pods apart by {HOSTNAME}, but not by {term.topology}"
            if any(spread.term in among_us for spread in kind.needs.spreads):
                yield (
                    "fairgpu cannot keep a topology spread constraint among pods that start together: "
                    f"use ScheduleAnyway, or pod anti-affinity on {HOSTNAME}"
                )

    def domains(self, hosts: Iterable[Host]) -> list[list[Host]]:
        """Divide the nodes into sets, of which the group may use any one."""
        if not (keys := sorted(self.together)):
            return [list(hosts)]
        domains = defaultdict(list)
        for host in hosts:
            domains[tuple(map(host.labels.get, keys))].append(host)
        return [domain for values, domain in domains.items() if None not in values]

    def objection(self, load: Load, host: Host, displacing: int = 0) -> str | None:
        """Why these members may not share the node, apart from its GPUs, CPUs and memory.

        Pods do not count if they would have to make way before `displacing` of the node's GPUs were handed out.
        """
        objection = self._objection(load, host, {})
        if objection and displacing and (gone := self.layout.displaced(host, displacing)):
            return self._objection(load, host, gone)
        return objection

    def _objection(self, load: Load, host: Host, gone: Mapping[str, Needs]) -> str | None:
        for kind in load.kinds:
            if objection := kind.rules.objection(host, gone):
                return objection
        if load.clashes:
            return "host ports or anti-affinity among its pods"
        used = self.layout.usage[host.name].extras
        for name, amount in load.extras.items():
            freed = sum(dict(pod.extras).get(name, 0) for pod in gone.values()) if gone else 0
            if amount > host.extras.get(name, 0) - used[name] + freed:
                return "the limit on a node's pods" if name == "pods" else f"a lack of {name}"
        return "the limit on attached volumes" if load.mounts and self._too_many_volumes(load, host, gone) else None

    def _too_many_volumes(self, load: Load, host: Host, gone: Mapping[str, Needs]) -> bool:
        storage = self.layout.storage
        drivers = {mount.driver for mount in load.mounts.values() if mount.driver}
        if not (limits := {it: most for it in drivers if (most := storage.attach_limit(host.name, it)) is not None}):
            return False
        staying = (pod for uid, pod in self.layout.usage[host.name].pods.items() if uid not in gone)
        claims = {(pod.namespace, name) for pod in staying for name, _ in pod.claims}.union(load.mounts)
        mounts = (storage.mount(*claim, "") for claim in claims)
        attached = Counter(mount.driver for mount in mounts if isinstance(mount, Mount))
        return any(attached[driver] > most for driver, most in limits.items())

    def pack(
        self, members: Sequence[Kind], hosts: Iterable[Host], room: Room, displacing: bool = False
    ) -> dict[str, list[Kind]] | None:
        """The members that go on each node, if all of them fit. Earlier nodes are preferred."""
        order = sorted(members, key=lambda kind: (kind.resources, len(kind.rules.ruled_out), self.kinds.index(kind)))
        found = (self._search(order[::-1], domain, room, displacing) for domain in self.domains(hosts))
        return next((placed for placed in found if placed is not None), None)

    def _search(
        self, members: list[Kind], hosts: list[Host], room: Room, displacing: bool
    ) -> dict[str, list[Kind]] | None:
        rooms = list(map(room, hosts))

        def takes(index: int, load: list[Kind]) -> bool:
            if hosts[index].name in load[-1].rules.ruled_out or not rooms[index].covers(amount := total(load)):
                return False
            return not self.objection(Load(load), hosts[index], amount.gpus if displacing else 0)

        loads = arrange(members, len(hosts), takes)
        return None if loads is None else {hosts[index].name: load for index, load in loads.items()}

    def why_not(self, members: Sequence[Kind], hosts: Sequence[Host], room: Room, displacing: bool = False) -> str:
        """A sentence that says why these members do not fit on these nodes."""
        reasons: Counter[str] = Counter()
        for kind in dict.fromkeys(members):
            load, gpus = Load([kind]), kind.resources.gpus if displacing else 0
            found = [self.objection(load, host, gpus) or _shortage(room(host), kind.resources) for host in hosts]
            its_own = Counter(filter(None, found))
            if all(found):
                return f"no node can take a pod with {describe(kind.resources)}{_ruled_out(its_own)}"
            reasons |= its_own
        pods = f"its {count(len(members), 'pod')}, with {describe(total(members))} in all,"
        if self.together:
            where = "node" if NODE_NAME in self.together else " and ".join(sorted(self.together))
            return f"{pods} do not fit in one {where}, as pod affinity or a ReadWriteOnce claim requires"
        apart = ", given their host ports or anti-affinity" if Load(members).clashes else ""
        return f"{pods} do not fit together on the nodes of one pool{apart}{_ruled_out(reasons)}"


def _shortage(room: Resources, need: Resources) -> str | None:
    short = (name for name, has, needs in zip(("GPUs", "CPUs", "memory"), room, need, strict=False) if has < needs)
    return next((f"a lack of {name}" for name in short), None)


def _ruled_out(reasons: Counter[str]) -> str:
    parts = [f"{count(nodes, 'node')} by {reason}" for reason, nodes in reasons.most_common(4)]
    return f". Ruled out: {'; '.join(parts)}" if parts else ""
