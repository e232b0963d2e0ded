"""The single writer, which joins the core, the store, the features and an executor. Read controller.py first.

controller.py         the thread and its step
lab.py                the states that it holds in memory, and the read-only view of them
attempts.py           instructions to the executor, and observations from it
inventory.py          each node's state, from what the executor sees
governed.py           the partitions of Slurm that the server was told to govern
jobs/                 commands on jobs, and jobs as the API shows them; nodes.py and tokens.py do the same for theirs
audit.py              what administrators did by hand
reported/             the jobs that people submit to Slurm or Kubernetes
webhooks/             calls to webhooks
metrics.py            what Prometheus reads
telemetry_monitor.py  the threads that run telemetry/
file_cleaner.py       the thread that deletes old files
"""
