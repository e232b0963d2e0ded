"""The code that runs in a supervisor. Start with lifecycle.py.

lifecycle.py        one attempt, from its claim to its exit record
requests.py         what the server can ask of a supervisor
records.py          the files in an attempt's folder, which the server reads too
attempt_folder.py   writes a heartbeat there, and makes the folder again if it is deleted
command.py          what the job's process does between fork and exec
work_folder.py      trims and restores the job's copy of its snapshot
log_writer.py       writes the bounded log, and holds the job back for a slow reader
saves.py            finds the lines in which the job reports its saves
exec_server.py      runs the commands of `fairgpu exec`
processes.py        the process table, and which processes get a stop signal
shutdown.py         tells a machine's shutdown from the job's own end
crash_cleanup.py    kills the processes that a dead supervisor left
user_operations.py  short operations that need a user's rights
owner.py            whose rights are used, on a multi-user server
systemd_scope.py    moves the supervisor into a systemd scope, before root is given up
inside_scope.py     renumbers that scope's GPUs, and reports its memory

The launcher loads this package once and forks. It may do so as root, so the package uses only the standard library and
relative imports. It imports none of its own modules lazily, since an upgrade may replace them under a running job.
"""
