"""The books of one pool. They record what the scheduler tells them, and decide nothing.

    pool.py        the way in, which records each fact in the next three
    room.py        the nodes, indexed by the room on them
    queue.py       the queued jobs, in lines of one owner and one shape
    ledger.py      what each budget and user holds and has used
    accounts.py    one account of the ledger, and its fair-share score
    surcharges.py  what a job costs others beyond the GPUs that it holds

Throughout, a dict whose values are None is a set with a fixed order, which keeps schedules reproducible.
"""
