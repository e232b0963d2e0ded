"""Submits fairgpu's own jobs through sbatch, as their users. From then on they are Slurm's jobs like any other.

submitter.py  sends a job at most once for each key, and recognises it in the queue
receipts.py   what Slurm does not keep of a submission, in the state folder
batches.py    the script, options and variables for sbatch
wrapper.sh    gives a plain command on its nodes what it would get from any other executor
as_user.py    runs sbatch with the user's rights
"""
