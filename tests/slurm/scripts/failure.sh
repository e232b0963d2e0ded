#!/bin/bash
#SBATCH --gpus=1
set -euo pipefail
echo before
(exit 7)
echo after
