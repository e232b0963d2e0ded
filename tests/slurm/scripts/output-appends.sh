#!/bin/bash
#SBATCH --output=old.txt --open-mode=append
echo new
