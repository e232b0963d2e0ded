#!/bin/bash
#SBATCH -N1 -n3
printf '%s\n' '0 echo server %t' '1-2 echo worker %t %o' >programs
srun --multi-prog programs | sort
