#!/bin/bash
#SBATCH -N1 -n3
srun sh -c 'exit $((SLURM_PROCID * 2))'
echo "srun gave $?"
srun -n1 sh -c 'kill -9 $$'
echo "srun gave $?"
srun -n1 ./missing 2>/dev/null
echo "srun gave $?"
srun -n1 false
