"""Opens and closes the twin of one governed partition.

The partition itself is DOWN, so it takes jobs and starts none, and we never change that. Its twin has three states:

    INACTIVE   closed, as it is at rest. It takes no jobs, since its Alternate sends them home, and it starts none
    DOWN       for the moment in which we move jobs in. Anybody else could too, so read the twin before opening it
    DRAIN      open. It starts the jobs that are there, and takes no others

A release sets the partition UP and then the twin. So if the partition is UP after we have set the twin's state, we may
have undone the second step, and take it again. That needs no lock, and works from any machine.
"""

import re
import subprocess
import time
from collections.abc import Mapping, Sequence

from fairgpu.executors.slurm.records import Partition, is_gated, twin_of
from fairgpu.executors.slurm.updates import Update, send

_DENIED = re.compile("Invalid user id|permission denied", re.IGNORECASE)
# Its input ends when the server does, however that dies.
_CLOSER = """
has_state() { scontrol --all show partition "$1" | grep -q "State=$2"; }
read -r _
has_state "$2" DRAIN || exit
scontrol update PartitionName="$2" State=INACTIVE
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
        """Move jobs into the twin, which is closed before and after. Return Slurm's complaints."""
        self._changing()
        return send([self._state("DOWN"), *moves, self._state("INACTIVE")])

    def open(self) -> None:
        if self._closer is None or self._closer.poll() is not None:
            self._closer = subprocess.Popen(
                ["sh", "-c", _CLOSER, "fairgpu-gate", self.partition, self.twin],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._set("DRAIN")

    def close(self) -> None:
        self._set("INACTIVE")

    def leave(self) -> None:
        """Stop working the gate, which is closed if it was open."""
        if closer := self._closer:
            try:
                closer.communicate(timeout=2)
            except subprocess.TimeoutExpired:  # It goes on waiting for Slurm.
                return

    def _set(self, state: str) -> None:
        self._changing()
        self.allowed = not _DENIED.search(send([self._state(state)]))

    def _changing(self) -> None:
        self.unread, self.set_at = True, time.monotonic()

    def _state(self, state: str) -> Update:
        return {"PartitionName": self.twin, "State": state}
