#!/bin/bash
#SBATCH --requeue --open-mode=append
echo "run ${SLURM_RESTART_COUNT:-0} of job $SLURM_JOB_ID"
if [ "${SLURM_RESTART_COUNT:-0}" = 0 ]; then
    # Slurm signals one process at a time, and a shell that outlives its child by a moment prints "Terminated".
    { scontrol requeue $SLURM_JOB_ID 2>&1; sleep 200; } 2>/dev/null
fi
