"""The code that runs in a supervisor. Start with lifecycle.py.

lifecycle.py    one attempt, from its claim to its exit record
records.py      the files in its folder, which the server reads too
folder.py       makes that folder anew if it is deleted
heartbeat.py    records when it was last alive
command.py      what the job's process does between fork and exec
shutdown.py     tells a shutdown from the job's own end
output.py       writes its bounded log, and holds the job back for a slow reader
saves.py        finds the lines in which it tells of its saves
copier.py       copies its output to the file of `--output`
guests.py       runs the commands of `fairgpu exec` beside it
processes.py    the process table, and who in it hears a stop signal
survivors.py    kills what a dead supervisor left
as_user.py      short operations that need a user's rights
work_folder.py  trims and restores a snapshot's copy
scope.py        moves it into a systemd scope, before root is given up
confined.py     what it then does about that scope's GPUs and memory
owner.py        whose rights are used, on a multi-user server

The launcher loads this package once and forks. It may do so as root, so the package uses only the standard library,
reaches its own modules by relative imports, and imports nothing inside a function.
"""
