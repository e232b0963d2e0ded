#!/bin/bash
#SBATCH --output=/dev/null
echo noise
echo kept >result
