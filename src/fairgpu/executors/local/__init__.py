"""Run attempts as processes on this machine, each under a supervisor that outlives the server.

machine.py      finds this machine's GPUs
folder.py       tells one state folder from another, and finds what its database does not know
disk.py         pauses scheduling while its disk is full
executor.py     one thread that waits for the controller's calls and the supervisors' news
attempt.py      what that thread does about one attempt
spawn.py        writes a supervisor's orders
launching.py    hands them to the launcher
launcher.py     the process that forks each supervisor, and the only one that may run as root
terminal.py     gives a job a terminal, and relays it
reach.py        connects to that relay, and to the ports that listeners.py finds to be the job's own
supervision/    the supervisor's code
"""

from fairgpu.executors.local.executor import LocalExecutor
from fairgpu.executors.local.machine import this_machine

__all__ = ["LocalExecutor", "this_machine"]
