"""Scripts that were written for Slurm's sbatch. What runs inside their jobs is in fairgpu.slurm.

directives  finds the options, in #SBATCH lines, variables and arguments
values      reads their values
shape       works out nodes and tasks, and the GPUs, CPUs and memory of each node
names       finds the budget and the pools
others      passes over or refuses the options that have no counterpart
translate   puts it all together as job options
sources     finds the files that a script runs, and shell splits them into commands
unseen      tells whether one that shows no need for Slurm's variables may still read them
body        refuses the commands that would not give Slurm's result
flags       answers those who type its options at our command line
__main__    is the sbatch that a job can call
"""
