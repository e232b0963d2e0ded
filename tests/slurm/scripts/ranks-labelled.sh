#!/bin/bash
#SBATCH -N1 --ntasks=3
srun --label sh -c 'echo one; printf two' | sort
