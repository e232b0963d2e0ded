#!/bin/sh
echo "GPUs: $(echo "$CUDA_VISIBLE_DEVICES" | grep -o '[0-9]\+' | wc -l)"
