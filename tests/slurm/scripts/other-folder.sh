#!/bin/bash
#SBATCH --chdir=logs --output=here.out
pwd
cd "$SLURM_SUBMIT_DIR" && pwd
