#!/bin/bash
#SBATCH -N1 -n1
srun -n 12 echo ran || echo refused
