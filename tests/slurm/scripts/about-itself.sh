#!/bin/bash
#SBATCH -J curious --time=1-02:03:00
squeue -h -j $SLURM_JOB_ID -o '%j %l %T'
scontrol show job $SLURM_JOB_ID | grep -oE '(JobName|TimeLimit|WorkDir)=\S+' | sort
