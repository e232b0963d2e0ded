"""Turns another scheduler's history into a scenario, for `fairgpu import`.

importing.py      the steps of an import: start here
records.py        what every reader returns: runs, accounts and nodes
formats.py        recognises each file, and calls its reader: sacct.py, sacct_json.py, job_csv.py, slurm_accounts.py,
                  node_lists.py or hadoop.py
printed_table.py  splits the tables that Slurm's commands print
columns.py        finds the column that holds each field
gpu_counts.py     reads amounts of GPUs: fractions, Slurm's GRES, and its TRES by name or by id
job_rows.py       reads runs, with their times, from the rows of any table of jobs
join_runs.py      joins the runs of each job
cluster.py        makes the scenario's nodes
assemble.py       puts jobs, nodes and budgets together
losses.py         adds up the work that was skipped or guessed, and refuses to lose much of it
"""

from fairgpu.importers.importing import Imported, import_files

__all__ = ["Imported", "import_files"]
