"""Taking over a database whose last server ran somewhere else, or under another name."""

import logging
from dataclasses import replace

from fairgpu.controller.clock import Clock
from fairgpu.controller.inventory import Inventory
from fairgpu.controller.lab import Lab
from fairgpu.core.policy import Policy
from fairgpu.errors import FairgpuError
from fairgpu.executors.base import NodeSeen
from fairgpu.store.records import Site
from fairgpu.store.store import Store
from fairgpu.units import count

log = logging.getLogger("fairgpu")


def check_site(ours: Site, theirs: Site | None, live: int) -> None:
    """Attempts that we cannot see would be started a second time, and their GPUs given away."""
    if theirs and live and theirs.key != ours.key:
        raise FairgpuError(
            f"the database has {count(live, 'job')} running in {theirs.name}, which a server in {ours.name} cannot "
            "take over. Start the server there. If those jobs are gone for good, start this one once with --abandon"
        )


def abandon(store: Store, policy: Policy, clock: Clock) -> None:
    """Treat every node as gone. The new executor is then told to stop their attempts, and finds that there are none."""
    lab = Lab(store, policy, clock.now())
    Inventory().apply(lab)
    store.commit(lab.plan()[1], clock.mark(lab.scheduler.now))


def named(node: NodeSeen, store: Store) -> NodeSeen:
    """A renamed host keeps its old name while it has jobs or a drain. As a new node it would lose both."""
    newest = {record.name: record for _, record in store.node_history()}
    old = next((record for record in newest.values() if record.state), None)
    if old is None or old.name == node.name or not (old.drain or store.live_attempts()):
        return node
    log.warning(
        "the host was renamed, but its node keeps the old name until a restart finds it empty and not drained",
        extra={"fields": {"host": node.name, "node": old.name}},
    )
    return replace(node, name=old.name)
