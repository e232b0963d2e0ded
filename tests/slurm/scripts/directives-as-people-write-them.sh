#!/bin/bash -e

# The job's size
#SBATCH --job "two words"   # an abbreviation
#SBATCH -N 1 -c2
##SBATCH --gres=gpu:4
#SBATCH --gres gpu:3
#SBATCH --gres=gpu:2 --mail-type=NONE
  #SBATCH --cpus-per-task=5
./gpus.sh
#SBATCH --output=too-late.out
echo "$SLURM_JOB_NAME, $SLURM_CPUS_PER_TASK CPUs"
