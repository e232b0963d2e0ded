"""Executors run the attempts that the controller has committed. Start with base.py.

base.py         the contract
local/          runs them as processes on this machine
kubernetes/     runs them as pods

What both share, so that a job is the same on either:
    environment.py  its variables
    batch.py        its script, and the file of `--output`
    sbatch.py       what it gets if it was written for Slurm
    job_files.py    unpacks its snapshot with unpack.sh, and prunes its logs
    logs.py         reads its log
    saving.py       reports what it says of its saves
    reach.py        the contract for its terminal and ports; shell.sh runs on that terminal
"""
