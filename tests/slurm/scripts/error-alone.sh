#!/bin/bash
#SBATCH --error=errors.txt
echo result
echo warning >&2
