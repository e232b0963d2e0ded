#!/bin/bash
#SBATCH --time=5
./gpus.sh
