#!/bin/bash
#SBATCH --time=5
sleep 200 &
echo left
