#!/bin/bash
#SBATCH --output=old.txt
echo new
