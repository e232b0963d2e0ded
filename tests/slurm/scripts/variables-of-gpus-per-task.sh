#!/bin/bash
#SBATCH -J per-task -N1 -n2 --gpus-per-task=1 --mem-per-cpu=100 -c2
python3 variables.py
srun -n1 -c1 python3 variables.py | grep -E '(GPUS|TRES)_PER_TASK'
