#!/bin/bash
#SBATCH --time=1 --signal=USR1@25
srun python3 trainer.py USR1
echo "copied home"
