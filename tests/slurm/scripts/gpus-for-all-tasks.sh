#!/bin/bash
#SBATCH -N1 --ntasks=2 --gres=gpu:2
srun ./gpus.sh
srun -n1 --gres=gpu:1 ./gpus.sh
