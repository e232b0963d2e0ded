"""Follows a Slurm cluster, and decides what starts and stops in the partitions that it governs.

Read these first:
    executor.py        joins the two halves
    watcher.py         the half that reads, and reports what has changed
    governor.py        the half that starts and stops jobs
    records.py         what Slurm says of its jobs, nodes and partitions

Talking to Slurm:
    commands.py        runs its commands, fields.py parses their values, and updates.py sends changes
    queue.py           reads jobs, allocations.py what they were given, and reading.py the rest of the cluster
    history.py         reads what the controller has forgotten, and outcomes.py says how a run ended
    accounts.py        reads the accounts, limits.py the limits on them, and refusals.py learns the other limits
    blind_spots.py     says what cannot be seen, and status.py what is governed and what is private

Watching:
    polling.py         keeps a copy of the cluster fresh, guided by hints.py
    job_reports.py     reports the jobs in the queue, and past_jobs.py those that ended unseen
    background.py      asks the database without waiting for it
    translation.py     turns a job into a request, with options.py, reasons.py, shapes.py, needs.py and features.py
    idleness.py        finds jobs that seem not to use their GPUs
    nodes.py           turns nodes into pools

Governing:
    starts.py          moves jobs through gate.py, past what obstacles.py finds
    runs.py            follows them to their ends, sharing attempts.py with starts.py
    stopping/          stops a run, and output/ reads what it printed
    comments.py        tells people why they wait, in the formats of annotations.py and the words of spelling.py
    control.py         passes on people's commands, with sbatch_options.py, and drains.py our drains
    submitting/        sends the jobs of `fairgpu submit` to sbatch
    setup/             what an administrator does to Slurm itself
"""
