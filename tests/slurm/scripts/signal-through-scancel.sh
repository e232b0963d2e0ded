#!/bin/bash
#SBATCH --time=5
srun python3 trainer.py USR2 &
until [ -e ready ]; do sleep 0.1; done
scancel --signal=USR2 $SLURM_JOB_ID
wait $!
echo "srun gave $?"
