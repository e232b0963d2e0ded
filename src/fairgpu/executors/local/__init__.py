"""Run attempts as processes on this machine, each under a supervisor that outlives the server.

Read these first:
    executor.py     one thread that waits for the controller's calls and the supervisors' news
    attempt.py      what that thread does about one attempt
    supervision/    the supervisor's code

How a supervisor starts:
    orders.py       says what it must do
    sitecustomize.py  goes along, to keep a job's imports inside its snapshot
    spawn.py        adds the open files that it needs
    launching.py    hands both to the launcher
    launcher.py     the process that forks each supervisor, and the only one that may run as root

This machine:
    machine.py      finds its GPUs
    confinement.py  what its systemd can confine, and how much an attempt gets
    layout.py       where things lie in the state folder
    folder.py       tells one state folder from another, and finds what its database does not know
    disk.py         pauses scheduling while its disk is full, or presence.py finds it gone
    signs.py        finds the supervisors whose folders were deleted
    accounts.py     how long to wait for an account that cannot be looked up
    as_user.py      checks paths, and deletes what jobs left, with their owner's rights

Into a running job:
    terminal.py     gives it a terminal, and relays that
    reach.py        connects to the relay, and to the job's ports
    guest.py        runs a command of `fairgpu exec` in it
    listeners.py    finds which ports are the job's own
"""

from fairgpu.executors.local.executor import LocalExecutor
from fairgpu.executors.local.machine import this_machine

__all__ = ["LocalExecutor", "this_machine"]
