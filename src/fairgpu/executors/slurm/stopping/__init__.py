"""Stops one run of a Slurm job with a notice, a grace and a requeue, in a process that outlives the server.

stops.py       begins stops, says how they stand, and resumes one whose process died
record.py      a stop's order and progress, in the state folder
stop.py        the process
control.py     the commands that it sends to the job
submission.py  what the job's script and command line say about being stopped, and whether it submitted itself again
graces.py      tells the scheduler of jobs whose --signal calls for a longer grace
dependants.py  keeps other jobs waiting for one that exits only because it was told to stop
submitit.py    when submitit would take its signal for a reason to give up
"""
