#!/bin/bash
#SBATCH --export=ALL,MODEL=small
echo "$FROM_THE_SUBMITTER $MODEL"
srun --export=ALL,MODEL=large sh -c 'echo "$FROM_THE_SUBMITTER $MODEL"'
