"""The budgeting process: who may change the tree of budgets, and the history of those changes.

A proposal (proposals.py, undo.py, requests.py) works out a plan (plan.py) and alters nothing. changes.py previews that
plan, or checks it against the caller's role (roles.py) and records it as the next version.

conflicts.py  refuses a change that was made on a stale view
claims.py     what a share is worth, as a part of all GPUs
following.py  makes the tree follow Slurm's accounts
state.py      the budgets in memory
records.py    versions, grants and requests, which tables.py stores
settings.py   the `budgets` section of the configuration
views.py      budgets as the API shows them, and wording.py a change in sentences
"""
