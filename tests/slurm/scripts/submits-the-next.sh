#!/bin/bash
#SBATCH --output=part-%j.out
part=${1:-1}
echo "part $part" >>parts
[ $part = 2 ] || sbatch --dependency=afterok:$SLURM_JOB_ID --output=last.out job.sh 2
