#!/usr/bin/env python3
#SBATCH -N1 --ntasks=2 --job-name=snake
import os
import subprocess

print(os.environ["SLURM_JOB_NAME"], os.environ["SLURM_NTASKS"], flush=True)
subprocess.run(["srun", "echo", "a task"], check=True)
