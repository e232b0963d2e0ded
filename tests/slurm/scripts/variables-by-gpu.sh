#!/bin/bash
#SBATCH -J by-gpu --nodes=1 --gpus=2 --mem-per-gpu=300M --ntasks=1
python3 variables.py
