#!/bin/bash
#SBATCH -N1 -n4
srun -n1 sh -c 'echo "step $SLURM_STEP_ID has $SLURM_NTASKS"'
srun -n 2 sh -c 'echo "step $SLURM_STEP_ID has $SLURM_NTASKS"'
srun -N1 --ntasks-per-node=1 --ntasks=1 echo once
