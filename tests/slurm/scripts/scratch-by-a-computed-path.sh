#!/bin/bash
# flags: --output log
for name in site; do source "$PWD/$name.sh"; done
mkdir -p "$WORK" scratch/last-month
rm -rf "$WORK"
ls scratch
