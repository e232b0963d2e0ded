#!/bin/bash
#SBATCH --time=5
export SBATCH_JOB_NAME=from-a-variable
sbatch --quiet --wait --time=1 --array=1-2 --output=%x-%a.out --wrap 'echo "$SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT"'
echo "sbatch gave $?"
cat from-a-variable-*.out
