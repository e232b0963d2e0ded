#!/bin/bash
#SBATCH --output=run.log
echo "accuracy 0.9"
sleep 1
cp run.log copy.log
