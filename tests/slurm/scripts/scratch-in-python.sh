#!/bin/bash
# flags: --output log
mkdir -p scratch/last-month
python3 tidy.py
ls scratch
