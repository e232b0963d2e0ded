#!/bin/bash
#SBATCH --nodes=1 --exclusive
./gpus.sh
