#!/bin/bash
#SBATCH -J apart -o logs/%x-%j.out -e logs/%x-%j.err
echo result
echo warning >&2
srun sh -c 'echo "task result"; echo "task warning" >&2'
