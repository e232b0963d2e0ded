"""Follows a Slurm cluster, and decides what starts and stops in the partitions that it governs."""
