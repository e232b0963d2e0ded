"""Slurm's language, and what stands in for Slurm inside a job on one node. Start with runner.py.

runner.py       the job's main process: starts the script, and decides who hears which signal
folder.py       makes the job's folder of commands
allocation.py   what the job has, and which step holds what
commands.py     where each of Slurm's commands enters, and which of their uses work
srun.py         runs the tasks of one step
options.py      reads its options
step.py         works out its tasks, CPUs, GPUs and variables
control.py      scontrol, squeue and scancel
streams.py      copies output and input
processes.py    who hears a signal
hosts.py, patterns.py, times.py     host lists, file names and time limits

A job runs a copy of this package under the name `slurm`, perhaps with the Python 3.9 of its image. So it uses only
the standard library, and reaches its own modules by relative imports.
"""
