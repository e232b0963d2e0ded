#!/bin/bash
#SBATCH --nodes=1 --ntasks-per-node=2 --gres=gpu:2
srun sh -c 'echo "rank $SLURM_PROCID, local $SLURM_LOCALID, of $SLURM_NTASKS"' | sort
echo finished
