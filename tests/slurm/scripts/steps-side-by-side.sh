#!/bin/bash
#SBATCH -N1 --ntasks=2 --gres=gpu:2 --mem-per-cpu=100
for run in a b c d; do
    srun --exclusive -n1 --gres=gpu:1 sh -c \
        "mkdir gpu-\$CUDA_VISIBLE_DEVICES && sleep 1 && rmdir gpu-\$CUDA_VISIBLE_DEVICES && echo alone >$run" &
done
wait
