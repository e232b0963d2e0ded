"""The process table, and which of a job's processes get a stop signal."""

import os
from contextlib import suppress

PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36
PR_SET_PTRACER = 0x59616D61

# A shell does not pass signals on, so its children are signalled as well.
SHELLS = {"sh", "ash", "bash", "busybox", "csh", "dash", "fish", "ksh", "ksh93", "mksh", "tcsh", "zsh"}
# In `train | tee log`, killing tee would break the trainer's output as it saves. These end with their input.
FILTERS = {"awk", "cat", "cut", "gawk", "grep", "gzip", "logger", "mawk", "sed", "tee", "tr", "ts"}


class Process:
    def __init__(self, pid: int, stat: bytes) -> None:
        name, _, rest = stat.partition(b"(")[2].rpartition(b")")
        fields = rest.split()  # The first of these is field 3 of proc_pid_stat(5).
        self.pid = pid
        self.name = name.decode(errors="replace")
        self.parent = int(fields[1])
        self.session = int(fields[3])
        self.identity = (pid, int(fields[19]))  # Pids are reused, so the start time is added.
        self.gone = fields[0] in b"ZX" and int(fields[17]) <= 1  # A zombie's other threads may still run.
        self._handled = int(fields[31]) if fields[31:] else 0

    def link(self, name: str) -> str:
        try:
            return os.readlink(f"/proc/{self.pid}/{name}")
        except OSError:
            return ""

    def send(self, signal: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(self.pid, signal)

    def handles(self, signal: int) -> bool:
        return bool(self._handled >> (signal - 1) & 1)

    def is_shell(self) -> bool:
        # A script has its own name, so look at the program too.
        return self.name in SHELLS or os.path.basename(self.link("exe").removesuffix(" (deleted)")) in SHELLS

    def is_filter(self) -> bool:
        return self.name in FILTERS and self.link("fd/0").startswith("pipe:")


def find(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            stat = file.read(4096)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    return Process(pid, stat) if stat else None


def scan() -> list[Process]:
    found = (find(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [process for process in found if process and not process.gone]


def children(pid: int) -> list[int]:
    try:
        with open(f"/proc/{pid}/task/{pid}/children", "rb") as file:
            return list(map(int, file.read().split()))
    except OSError:
        return []


def hidden_children(table: list[Process]) -> list[Process]:
    """Where /proc is mounted with hidepid, it omits a process that has made itself untraceable, like ssh-agent."""
    us = os.getpid()
    hidden = set(children(us)) - {process.pid for process in table}
    stat = b"(?) S %d" % us + b" 0" * 18  # All that is known is that it is our child.
    return [Process(pid, stat) for pid in hidden if not os.path.exists(f"/proc/{pid}/stat")]


def descendants(table: list[Process], pids: list[int]) -> list[Process]:
    """Parents come before their children."""
    children: dict[int, list[Process]] = {}
    for process in table:
        children.setdefault(process.parent, []).append(process)
    found = [child for pid in pids for child in children.pop(pid, [])]
    for process in found:  # The list grows as the loop runs.
        found += children.pop(process.pid, [])
    return found


def to_signal(table: list[Process], supervisor: int, signalled: set[tuple[int, int]]) -> list[Process]:
    """The supervisor's children that were not signalled yet, and the commands that shells among them run.

    The children of any other program are left to that program, since a trainer needs its data loaders in order to save.
    """
    found = []
    silent_parents = {supervisor}
    for process in descendants(table, [supervisor]):
        if process.parent in silent_parents and process.identity not in signalled and not process.is_filter():
            found.append(process)
            if process.is_shell():
                silent_parents.add(process.pid)
    return found
