"""Noticing sick nodes and repairing them. Read signals.py and then repair.py, which has the rules.

health/step.py joins these parts to the scheduler.
"""
