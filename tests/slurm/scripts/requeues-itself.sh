#!/bin/bash
#SBATCH --requeue --open-mode=append
echo "run ${SLURM_RESTART_COUNT:-0} of job $SLURM_JOB_ID"
if [ "${SLURM_RESTART_COUNT:-0}" = 0 ]; then
    scontrol requeue $SLURM_JOB_ID
    sleep 200
fi
