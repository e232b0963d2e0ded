#!/bin/bash
#SBATCH -N1 --ntasks=2 --gpus-per-task=1
./gpus.sh
srun ./gpus.sh
srun sh -c 'echo $CUDA_VISIBLE_DEVICES' | sort -u | wc -l
