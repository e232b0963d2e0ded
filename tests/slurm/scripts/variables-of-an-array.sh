#!/bin/bash
#SBATCH -J sweep --gpus=1 --array=2-8:3 --output=%x-%a.out
python3 variables.py
