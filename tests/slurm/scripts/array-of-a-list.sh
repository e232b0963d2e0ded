#!/bin/bash
#SBATCH --array=1,3,7%2 --output=logs/%A_%3a.log
rates=(0 0.1 0 0.01 0 0 0 0.001)
echo "${rates[$SLURM_ARRAY_TASK_ID]} of $SLURM_ARRAY_TASK_MIN to $SLURM_ARRAY_TASK_MAX"
