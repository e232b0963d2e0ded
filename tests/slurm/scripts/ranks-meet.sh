#!/bin/bash
#SBATCH -N1 --ntasks=3
srun sh -c 'touch here-$SLURM_PROCID; until [ "$(ls here-* | wc -l)" = 3 ]; do sleep 0.1; done'
echo "all were there at once"
