"""Calls to the server's own webhook and to those of jobs.

job_events.py  turns a step's events into messages for the jobs' owners
outbox.py      stores each message in the step's commit, and deletes it once it is delivered
sender.py      posts messages, and tries again after a failure
"""
