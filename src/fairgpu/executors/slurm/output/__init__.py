"""Reads the files to which Slurm writes a job's output.

outputs.py     follows running attempts, reports their saves, and serves their logs
output.py      one run's part of its files, and what it has said there
paths.py       asks Slurm where those files are
user_files.py  reads files with their user's rights, and gives up on a file system that hangs
reader.py      the process that does so
"""
