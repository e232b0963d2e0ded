#!/bin/bash
#SBATCH --gpus=1
source site.sh
mkdir -p "$WORK" scratch/last-month
rm -rf "$WORK"
ls scratch
