#!/bin/bash
#SBATCH --job-name=plain --gres=gpu:1
python3 variables.py
