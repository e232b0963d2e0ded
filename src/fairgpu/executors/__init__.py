"""Executors run the attempts that the controller has committed. Start with base.py.

base.py         the contract
interactive.py  the contract for an attempt's terminal, ports and `fairgpu exec`; shell.sh runs on that terminal
cpu_time.py     measures work that must be paced
belongings.py   which jobs get a budget's secrets and volumes
local/          runs attempts as processes on this machine
kubernetes/     runs attempts as pods
slurm/          follows the jobs of a Slurm cluster, and has Slurm start and stop them

The first two share these, so that a job behaves the same on either:
    environment.py  its variables
    job_setup.py    its command line, script, output file and snapshot, which unpack.sh unpacks
    logs.py         reads and prunes its log, and reports its saves
"""
