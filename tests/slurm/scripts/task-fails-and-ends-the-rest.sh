#!/bin/bash
#SBATCH -N1 -n2
srun --kill-on-bad-exit=1 sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 200; echo survived' || echo failed
