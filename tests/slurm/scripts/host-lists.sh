#!/bin/bash
#SBATCH --time=5
scontrol show hostnames 'gpu[08-10,12],login,rack[1-2]-n[1-2]'
scontrol show hostlist gpu08,gpu09,gpu10,gpu12,login
