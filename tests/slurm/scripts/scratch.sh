#!/bin/bash
#SBATCH --gpus=1
mkdir -p scratch/last-month
work=scratch/$SLURM_JOB_ID
mkdir -p $work && touch $work/temporary && rm -rf $work
ls scratch
