#!/bin/bash
#SBATCH -J files -N1 -n2
srun --output=logs/%x-%j.%s-%t.out --error=logs/%2t.err sh -c 'echo out $SLURM_PROCID; echo err $SLURM_PROCID >&2'
srun -n1 --chdir=logs pwd
