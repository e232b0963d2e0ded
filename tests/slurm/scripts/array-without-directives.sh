#!/bin/bash
# flags: --array 0-2 --output seed-%a.out
echo "seed ${SLURM_ARRAY_TASK_ID:-0}"
