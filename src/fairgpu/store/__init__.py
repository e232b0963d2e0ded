"""The database: tables that hold the truth, written once per controller step. Read schema.py first, then store.py.

store.py             takes the database over, and commits
writing.py           the statements of a commit, which direct.py runs
reading.py           the controller's queries. Those of reports are in history.py, and the file cleaner's in cleanup.py
recent.py            the little that a restart reads of the jobs that have ended
schema.py            the main tables, and records.py their rows as objects
budgeting_tables.py  budget changes, grants and requests, and budgeting.py their objects
activity_tables.py   what attempts did with their GPUs, and activity.py its objects
health_tables.py     repairs and maintenance windows
sqlite.py            connects to one kind of database, and postgres.py to the other, where lease.py elects a leader
migrate.py           applies migrations/
journal.py           what a restored backup must not undo, which catch_up.py applies
copy.py              `fairgpu db copy`
"""
