"""Shows fairgpu's drains as node states in Slurm, and leaves anyone else's alone."""

import logging
import time
from collections.abc import Collection, Mapping

from fairgpu.executors.slurm import reading, updates
from fairgpu.executors.slurm.nodes import OUR_DRAIN
from fairgpu.executors.slurm.records import Cluster, SlurmNode
from fairgpu.text import printable

log = logging.getLogger("fairgpu")

_RETRY_AFTER = 5


class Drains:
    def __init__(self) -> None:
        self.wanted: dict[str, str | None] = {}  # Any thread may set a node's reason here.
        self._retry_at, self._complaint = 0.0, ""

    def apply(self, cluster: Cluster, governed: Collection[str]) -> None:
        if not governed or time.monotonic() < self._retry_at or not self._updates(cluster.nodes, cluster, governed):
            return
        # An administrator may have drained the node since it was last read.
        complaint = updates.send(self._updates(reading.read_nodes(), cluster, governed))
        if not self._updates(reading.read_nodes(), cluster, governed):
            self._complaint = ""
            return
        self._retry_at = time.monotonic() + _RETRY_AFTER
        if complaint != self._complaint:
            self._complaint = complaint
            log.warning(
                "Slurm did not change a node's drain, and is asked again", extra={"fields": {"cause": complaint}}
            )

    def _updates(
        self, nodes: Mapping[str, SlurmNode], cluster: Cluster, governed: Collection[str]
    ) -> list[updates.Update]:
        ours = nodes.keys() & {name for partition in governed for name in cluster.partitions[partition].nodes}
        found = (_update(nodes[name], reason) for name, reason in list(self.wanted.items()) if name in ours)
        return list(filter(None, found))


def _update(node: SlurmNode, reason: str | None) -> updates.Update | None:
    is_ours = node.reason.startswith(OUR_DRAIN)
    if reason is None:  # RESUME would also bring back a node that is down.
        return {"NodeName": node.name, "State": "UNDRAIN"} if is_ours and "DRAIN" in node.states else None
    text = f"{OUR_DRAIN} {printable(reason).replace(chr(34), chr(39))[:200]}".strip()  # scontrol drops double quotes.
    if (node.states & {"DRAIN", "DOWN", "FAIL"} and not is_ours) or ("DRAIN" in node.states and node.reason == text):
        return None
    return {"NodeName": node.name, "State": "DRAIN", "Reason": text}
