#!/bin/bash
#SBATCH -N1 --gpus=2 --ntasks-per-gpu=2
./gpus.sh
srun sh -c 'echo $CUDA_VISIBLE_DEVICES' | sort | uniq -c | awk '{print $1}'
