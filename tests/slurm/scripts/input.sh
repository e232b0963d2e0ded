#!/bin/bash
#SBATCH --input=old.txt
tr a-z A-Z
