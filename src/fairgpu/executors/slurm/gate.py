"""Opens and closes the twin of one governed partition.

The partition itself is DOWN, so it takes jobs and starts none, and we never change that. Its twin has three states:

    DOWN       closed, as it is at rest. It starts no jobs, and takes ours and anybody else's
    INACTIVE   sealed, while we check what is there. It starts no jobs, and its Alternate sends new ones home
    DRAIN      open. It starts the jobs that are there, and takes no others

Slurm fails `scontrol update` of a job that runs in an INACTIVE partition, so the twin is sealed as briefly as can be.

A release sets the partition UP and then the twin. So if the partition is UP after we have set the twin's state, we may
have undone the second step, and take it again. That needs no lock, and works from any machine.
"""

import re
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

from fairgpu.executors.slurm.records import Partition, is_gated, twin_of
from fairgpu.executors.slurm.updates import Update, send

_DENIED = re.compile("Invalid user id|permission denied", re.IGNORECASE)
# Its input ends when the server does, however that dies.
_CLOSER = """
has_state() { scontrol --all show partition "$1" | grep -qE "State=($2)"; }
read -r _
has_state "$2" "DRAIN|INACTIVE" || exit
scontrol update PartitionName="$2" State=DOWN
has_state "$1" UP && scontrol update PartitionName="$2" State=UP
"""


class Gate:
    def __init__(self, partition: str) -> None:
        self.partition, self.twin = partition, twin_of(partition)
        self.state = ""  # This is the twin's, as it was last read. It is empty unless the partition is gated.
        self.allowed: bool | None = None  # Whether we have the right to set that state. None means untried.
        self.unread = False  # The state has been set since it was read.
        self.set_at = 0.0
        self.runs: set[tuple[str, int]] | None = None  # While it is open, these runs in the twin are accounted for.
        self._closer: subprocess.Popen[bytes] | None = None

    def see(self, partitions: Mapping[str, Partition]) -> None:
        """Take a reading that was begun after the last change."""
        home, twin = partitions.get(self.partition), partitions.get(self.twin)
        if self.unread and home and twin and home.state == "UP" and twin.state != "UP":
            send([self._state("UP")])
        self.unread = False
        self.state = partitions[self.twin].state if is_gated(partitions, self.partition) else ""

    def admit(self, moves: Sequence[Update]) -> str:
        """Move jobs into the twin, which is left closed. Return Slurm's complaints."""
        if self.state != "DOWN":
            self.close()
        return send(moves)

    def open(self, is_clear: Callable[[], bool]) -> bool:
        """Seal a closed twin, and ask whether it may open. If it may not, it stays sealed."""
        if self._closer is None or self._closer.poll() is not None:
            self._closer = subprocess.Popen(
                ["sh", "-c", _CLOSER, "fairgpu-gate", self.partition, self.twin],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        if (self.state == "DOWN" and self._set("INACTIVE")) or not is_clear():
            return False
        self._set("DRAIN")
        return True

    def close(self) -> None:
        self._set("DOWN")

    def leave(self) -> None:
        """Stop working the gate, which is closed if it was open."""
        if closer := self._closer:
            try:
                closer.communicate(timeout=2)
            except subprocess.TimeoutExpired:  # It goes on waiting for Slurm.
                return

    def _set(self, state: str) -> str:
        """Return Slurm's complaint."""
        self.unread, self.set_at = True, time.monotonic()
        complaint = send([self._state(state)])
        self.allowed = not _DENIED.search(complaint)
        return complaint

    def _state(self, state: str) -> Update:
        return {"PartitionName": self.twin, "State": state}
