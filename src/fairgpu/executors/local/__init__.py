"""Run attempts as processes on this machine, each under a supervisor that outlives the server.

Read these first:
    executor.py         one thread that waits for the controller's calls and the supervisors' updates
    attempt.py          what that thread does about one attempt
    supervision/        the supervisor's code

How a supervisor starts:
    run_request.py      says what it must run
    launcher_client.py  sends that request to the launcher, with the open files that it needs
    launcher.py         the process that forks each supervisor, and the only one that may run as root
    as_user.py          uses the launcher to check paths and delete files with a user's own rights

This machine:
    machine.py          finds its GPUs
    arrivals.py         completes and checks a job that was submitted from another computer
    ports.py            leases a port to each attempt, and finds the ports on which a job listens
    confinement.py      what its systemd can confine, and the limits for each attempt
    state_folder.py     where things lie in the state folder, and what its database does not know
    disk.py             pauses scheduling while that folder is missing or its disk is full
    liveness.py         finds the supervisors whose folders were deleted

Inside a job:
    interactive.py      connects to its terminal and ports, and runs the commands of `fairgpu exec`
    terminal_relay.py   gives it a terminal
    sitecustomize.py    keeps its Python's imports inside its snapshot
"""

from fairgpu.executors.local.executor import LocalExecutor
from fairgpu.executors.local.machine import this_machine

__all__ = ["LocalExecutor", "this_machine"]
