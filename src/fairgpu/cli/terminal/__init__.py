"""Joins the user's terminal to a job, for `shell` and `attach` (session.py) and for `exec` (execution.py)."""
