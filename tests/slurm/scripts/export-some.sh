#!/bin/bash
#SBATCH --export=MODEL=small
echo "[${FROM_THE_SUBMITTER:-}] $MODEL"
