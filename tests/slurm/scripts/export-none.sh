#!/bin/bash
#SBATCH --export=NONE
echo "[${FROM_THE_SUBMITTER:-}] ${SLURM_EXPORT_ENV:-}"
