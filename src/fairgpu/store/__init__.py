"""The database, which holds the truth and is written once in each step. Read schema.py first, then store.py.

schema.py    the tables, and records.py their rows as objects, with payloads.py and activity.py for parts of a job
store.py     takes the database over, and commits
writing.py   the statements of a commit, which direct.py runs
reading.py   the controller's queries, and recent.py the little that a restart reads of ended jobs
history.py   searches all jobs, for people
sqlite.py    connects to SQLite, and postgres.py to PostgreSQL, where lease.py elects a leader
migrate.py   applies migrations/
journal.py   what a restored backup must not undo, which catch_up.py applies
copy.py      `fairgpu db copy`

The store imports no feature. A feature declares its tables on the same `metadata`, reads them itself, and adds its
statements to the step's Writes.
"""
