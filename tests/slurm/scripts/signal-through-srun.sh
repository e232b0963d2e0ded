#!/bin/bash
#SBATCH --time=5
srun python3 trainer.py USR1 &
until [ -e ready ]; do sleep 0.1; done
kill -USR1 $!
wait $!
echo "srun gave $?"
