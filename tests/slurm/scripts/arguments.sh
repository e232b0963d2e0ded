#!/bin/bash
#SBATCH --gpus=1
# arguments: --lr 3e-4 'two words'
printf '[%s]\n' "$@"
