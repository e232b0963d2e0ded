"""Choose a node for each member of a group that the core has started, in the cluster as it is now."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import count, islice
from typing import NamedTuple

from fairgpu.executors.base import Launch
from fairgpu.executors.kubernetes.workloads.gang import Gang, Kind, kinds_of
from fairgpu.executors.kubernetes.workloads.layout import Host, Layout
from fairgpu.executors.kubernetes.workloads.needs import Needs
from fairgpu.spec import Held, Resources

Slots = Mapping[str, tuple[int, ...]]


class Assignment(NamedTuple):
    nodes: dict[str, str]  # Each member's UID leads to its node.
    held: dict[str, Held]
    # Each of these has a namespace, a claim and a node, which must be selected for the claim before any pod is bound.
    claims: list[tuple[str, str, str]]


def assign(layout: Layout, members: Sequence[Needs], launch: Launch) -> Assignment | str:
    """Place all the members and count them as bound, or else return a sentence. Those that have a node keep it."""
    placed: defaultdict[str, list[Needs]] = defaultdict(list)
    waiting = [member for member in members if member.uid not in layout.bound]
    for member in members:
        if member.uid in layout.bound:
            placed[layout.bound[member.uid][0]].append(member)
    gpus_left = {node: len(slot) - _total(placed.get(node, ())).gpus for node, slot in launch.slots.items()}

    def room(host: Host) -> Resources:
        free = layout.free(host)
        return free._replace(gpus=max(min(free.gpus, gpus_left.get(host.name, 0)), 0))

    gang, hosts = Gang(layout, kinds_of(layout, waiting)), _hosts(layout, members, launch)
    if gang.problem:
        return gang.problem
    if (packed := gang.pack(gang.members, hosts, room) if waiting else {}) is None:
        if closed := [node for node in launch.slots if all(host.name != node for host in hosts)]:
            return f"{closed[0]} takes no new work"
        return gang.why_not(gang.members, hosts, room)
    # Members are dealt out in the order of their names, so that neighbouring ranks share a node.
    of_kind: defaultdict[Kind, list[Needs]] = defaultdict(list)
    for member, kind in sorted(zip(waiting, gang.members, strict=True), key=lambda it: it[0].name, reverse=True):
        of_kind[kind].append(member)
    for node, kinds in packed.items():
        for kind in kinds:
            placed[node].append(member := of_kind[kind].pop())
            layout.assume(member, node)
    nodes = {member.uid: node for node, there in placed.items() for member in there}
    return Assignment(nodes, held(layout, placed, launch.slots), _claims(layout, placed))


def _hosts(layout: Layout, members: Sequence[Needs], launch: Launch) -> list[Host]:
    """Members without GPUs go first where the core plans nothing, and last where it may have planned for others."""
    hosts = [host for host in layout.hosts.values() if layout.takes_work(host)]
    unmanaged = [host for host in hosts if not host.pool]
    planned = [host for host in hosts if host.pool and host.name in launch.slots]
    if (asked := _total(members)).gpus:
        return unmanaged + planned + [host for host in hosts if host.pool and host.name not in launch.slots]
    return unmanaged if any(asked) and not any(launch.request.each) else unmanaged + planned


def _claims(layout: Layout, placed: Mapping[str, Sequence[Needs]]) -> list[tuple[str, str, str]]:
    claims: dict[tuple[str, str], str] = {}
    for node, members in placed.items():
        for member in members:
            for name, owner in member.claims:
                mount = layout.storage.mount(member.namespace, name, owner)
                if not isinstance(mount, str) and mount.needs_node:
                    claims.setdefault((member.namespace, name), node)
    return [(*claim, node) for claim, node in claims.items()]


def held(layout: Layout, placed: Mapping[str, Sequence[Needs]], slots: Slots | None = None) -> dict[str, Held]:
    """What the members hold on each node.

    The core never stops an attempt that has a node outside its pool. So the members without GPUs that run on such nodes
    are left out, unless there are no others.
    """
    slots, amounts = slots or {}, {node: _total(members) for node, members in placed.items() if members}
    pools = {node: host.pool for node in amounts if (host := layout.hosts.get(node)) and host.pool}
    gpus = Counter[str]()
    for node, pool in pools.items():
        gpus[pool] += amounts[node].gpus
    main = max(sorted(gpus), key=gpus.__getitem__, default=None)
    counted = {node for node, amount in amounts.items() if amount.gpus or (main and pools.get(node) == main)} or amounts
    return {
        node: Held(_devices(slots.get(node, ()), amounts[node].gpus), amounts[node].millicpus, amounts[node].memory)
        for node in dict.fromkeys([*slots, *sorted(amounts)])
        if node in counted
    }


def _devices(slot: tuple[int, ...], number: int) -> tuple[int, ...]:
    """The kubelet chooses the real devices, so these indices only count them."""
    return slot[:number] + tuple(islice((index for index in count() if index not in slot), max(number - len(slot), 0)))


def _total(members: Sequence[Needs]) -> Resources:
    return reduce(Resources.plus, (member.resources for member in members), Resources())
