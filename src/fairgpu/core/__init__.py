"""The scheduling rules, with no I/O, clock or randomness. Read the files in this order.

The nouns:
    model.py         requests, jobs, attempts and reservations
    node.py          the room on one node, and how sharers are packed there
    budgets.py       the tree of budgets
    policy.py        the settings

The life of a job:
    scheduler.py     the way in: facts and the time go in, and events come out
    admission.py     what is refused at once
    waiting.py       where a job waits: behind gates, in a queue, or with a reservation
    gates.py         holds, dependencies and arrays
    stand_ins.py     a job that accepts several pools
    timers.py        when to look at an attempt again
    surcharges.py    what a job costs others beyond the GPUs that it holds
    blocking.py      the GPUs that fractions, CPUs and memory keep from others
    endings.py       what an attempt's end means for its job

The books of one pool, which decide nothing:
    pool.py          records each fact in the next three
    room.py          its nodes, indexed by their room
    queue.py         its queued jobs, in lines of one owner and shape
    ledger.py        what each budget and user holds and has used
    accounts.py      one entry in the ledger, and who ranks ahead of whom
    meter.py         GPU time over a sliding window

Who starts, and who makes way:
    decisions.py     what a planner may ask of the scheduler
    planner.py       one pass over a pool
    search.py        what one job can get
    openings.py      where a job of its shape could go
    rivals.py        whose work it outranks
    victims.py       which of that it may stop now
    unsaved.py       when unsaved work may be stopped
    minimums.py      the work within a budget's min_gpus
    placement.py     on which nodes, and with which victims
    reserving.py     whether it may reserve nodes
    reservations.py  which nodes come free first
    zones.py         keeping a gang close together
    limits.py        a budget's max_gpus
    debug_lane.py    the lane's caps
    headroom.py      the nodes that are kept open for the lane
    verify.py        a second opinion on every plan

Answers for people, which change nothing:
    forecast.py      when a job should start
    alternatives.py  what would let it start now
"""
