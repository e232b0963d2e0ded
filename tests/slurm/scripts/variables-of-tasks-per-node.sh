#!/bin/bash
#SBATCH -J per-node -N 1 --ntasks-per-node=2 --gpus-per-node=2 --cpus-per-task=3 --mem=2G --time=10
python3 variables.py
srun --output=task-%t.txt python3 variables.py
