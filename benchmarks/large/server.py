"""The real `fairgpu serve`, but for its executor, which has that many nodes and runs nothing.

python -m large.server NODES
"""

import sys
from types import SimpleNamespace

from fairgpu import cli
from fairgpu.executors.base import Ended, LogChunk, NodeSeen, Running
from fairgpu.server import sites
from fairgpu.store.records import Site
from large.institute import NODE, POOL, gpu_uuids


class Nowhere:
    """Both the site and its executor."""

    inherits_env = False  # as on Kubernetes
    engine = None
    snapshots = SimpleNamespace(sweep=lambda in_use: None)

    def __init__(self, nodes: int) -> None:
        self._nodes = [f"{POOL}-{n}" for n in range(nodes)]

    def site(self, home) -> Site:
        return Site("benchmark", "the benchmark")

    def journal(self, home, installation):
        return home / "journal"

    def connect(self, home, store, moved) -> "Nowhere":
        return self

    def open(self, report) -> None:
        self._report = report
        for node in self._nodes:
            report(NodeSeen(node, POOL, gpu_uuids(node), NODE.millicpus / 1000, NODE.memory))

    def start(self, launch) -> None:
        self._report(Running(launch.id))

    def stop(self, launch, reason) -> None:
        self._report(Ended(launch.id, 143, noticed=True))

    def read_log(self, attempt, rank, offset, limit) -> LogChunk:
        return LogChunk(b"", offset)

    def prune(self, jobs) -> dict:
        return {}

    async def receive(self, spec, from_afar):
        return spec

    def check(self, spec) -> None: ...

    def forget(self, attempt) -> None: ...

    def close(self) -> None: ...


if __name__ == "__main__":
    nowhere = Nowhere(int(sys.argv[1]))
    sites.choose = lambda *_: nowhere
    sys.argv[1:] = ["serve", "--fake-gpus", "8"]  # which keeps it from looking for NVML
    cli.main()
