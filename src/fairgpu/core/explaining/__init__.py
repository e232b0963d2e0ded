"""Answers for people. Nothing here changes the scheduler or its books.

reasons.py       the one line that says why a job waits or is being stopped
obstacles.py     the details that `fairgpu why` adds
forecast.py      when a queued job should start
alternatives.py  changes to a request that would let it start now
dry_run.py       what would become of a job that has not been submitted
"""
