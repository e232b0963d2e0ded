"""What stands in for Slurm inside a job on one node. Start with runner.py.

runner.py       the job's main process, which starts the script and passes signals on as slurmstepd would
install.py      makes the folder that puts these commands on the job's PATH
allocation.py   the job's resources and running steps, which all its commands share through that folder
commands.py     the entry point of every command, and the check of a script's commands at submission
srun.py         runs the tasks of one step
options.py      parses the commands' options, and lists which of srun's are supported
step.py         works out a step's tasks, CPUs, GPUs and variables
job_control.py  scontrol, squeue, scancel and sbatch
streams.py      copies input and output
processes.py    starts programs and signals them

A job runs a copy of this package as `slurm.in_job`, perhaps with the Python 3.9 of its image. So the package uses only
the standard library and ../notation.py, through relative imports.
"""
