#!/bin/bash
#SBATCH -N1 -n2
echo hello | srun cat
srun -n1 bash <<'END'
echo "from a here-document: $SLURM_PROCID"
END
