"""Noticing sick nodes and repairing them, and planned maintenance. Read repair_rules.py first, then step.py.

faults.py        what opens a repair. Faults come from checks.py, symptoms.py, failed jobs and telemetry/
repair_rules.py  how one repair moves on, and repairs.py the open repairs in memory
step.py          health's part of the controller's step
requeueing.py    what becomes of the jobs on a broken node
commands.py      runs the administrator's commands, under watchdog.py
maintenance.py   maintenance windows
settings.py      the `health` section of the configuration
"""
