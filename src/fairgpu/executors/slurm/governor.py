"""The half of the Slurm executor that acts. Its calls never block: one thread of its own does the work."""

from collections.abc import Callable, Collection, Mapping

from fairgpu.executors.base import AttemptId, Launch, Observation
from fairgpu.executors.slurm.records import Cluster, twin_of


def is_gated(cluster: Cluster, partition: str) -> bool:
    """Whether Slurm starts nothing in this partition by itself."""
    home, twin = cluster.partitions.get(partition), cluster.partitions.get(twin_of(partition))
    return bool(home and twin and home.state == "DOWN" and twin.state != "UP")


class Governor:
    def __init__(self, report: Callable[[Observation], None], read_again: Callable[[], None]) -> None:
        self._report, self._read_again = report, read_again
        self._followed: dict[AttemptId, str | None] = {}

    def govern(self, partitions: Collection[str]) -> None:
        """The server was told to govern these."""

    def update(self, cluster: Cluster) -> None:
        """Take each fresh reading, before its jobs are reported."""

    def start(self, launch: Launch) -> None:
        self._followed[launch.id] = launch.payload.reference

    def stop(self, launch: Launch, reason: str) -> None:
        self._followed[launch.id] = launch.payload.reference

    def forget(self, attempt: AttemptId) -> str | None:
        """Return the job's reference, so that it can be reported again."""
        return self._followed.pop(attempt, None)

    def follows(self, reference: str) -> bool:
        return reference in self._followed.values()

    def explain(self, reasons: Mapping[str, str]) -> None:
        pass

    def close(self) -> None:
        pass
