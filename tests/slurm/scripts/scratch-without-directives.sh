#!/bin/bash
# flags: --output log
mkdir -p scratch/last-month scratch/$SLURM_JOB_ID
rm -rf scratch/$SLURM_JOB_ID
ls scratch
