#!/bin/bash
#SBATCH -N1 -n2
# Each task is one process, since a shell would run on if Slurm happened to signal its child first.
srun --kill-on-bad-exit=1 python3 -c '
import os, sys, time
if os.environ["SLURM_PROCID"] == "0":
    sys.exit(3)
time.sleep(200)
print("survived")' || echo failed
