#!/bin/bash
#SBATCH --time=1 --signal=B:USR1@25
python3 trainer.py TERM &
trainer=$!
trap 'until [ -e ready ]; do sleep 0.1; done; kill -TERM $trainer; wait $trainer; echo "trainer ended with $?"' USR1
wait $trainer
true
