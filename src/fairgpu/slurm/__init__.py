"""Slurm's language, and what stands in for Slurm inside a job that fairgpu runs itself.

notation.py       host lists, times, patterns for file names, and tables of options
array_indices.py  the indices of --array
directives.py     finds the options of sbatch in #SBATCH lines, variables and arguments
values.py         parses the values of those options
resources.py      works out from them the nodes and tasks, and the GPUs, CPUs and memory of each node
account_tree.py   turns a tree of accounts into budgets
variables.py      the SLURM_ variables that a job gets
munge.py          the credentials by which a cluster's machines vouch for their users
in_job/           the job's main process, and its srun, scontrol, squeue and scancel

Each job gets a copy of this file, notation.py and in_job/, so they follow the rules in in_job/__init__.py.
"""
