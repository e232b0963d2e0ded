#!/bin/bash
#SBATCH --nodes=1 --ntasks-per-node=1 --gpus-per-node=2
nodes=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))
export MASTER_ADDR=${nodes[0]} MASTER_PORT=$((10000 + SLURM_JOB_ID % 1000))
getent hosts "$MASTER_ADDR" >/dev/null && echo "${#nodes[@]} node, $MASTER_ADDR"
scontrol show hostname | head -n 1
srun --nodes=1 --ntasks=1 -w "$MASTER_ADDR" sh -c 'echo "node $SLURM_NODEID of $SLURM_NNODES"'
