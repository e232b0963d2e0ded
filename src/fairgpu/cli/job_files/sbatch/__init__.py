"""Scripts that were written for Slurm's sbatch.

directives  finds the #SBATCH lines, and splits them into options
values      reads their values
shape       works out nodes, and the GPUs, CPUs and memory of each
names       finds the budget and the pools
body        looks for Slurm in the commands
translate   puts it all together as job options
flags       answers those who type its options at our command line
"""
