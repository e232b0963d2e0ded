"""Jobs that people submit to Slurm or Kubernetes, which is then their *engine*. Read step.py first.

step.py      their part of the controller's step
backlog.py   the reports that wait for a step
intake.py    brings each job into line with its report
numbers.py   tells apart jobs that had the same name there, and gives each its id
terms.py     a job's budget, pools and limits, or why it cannot start
comments.py  tells the engine why jobs wait
commands.py  people's commands, which are passed on to the engine
"""
