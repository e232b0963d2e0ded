"""The scheduling rules, with no I/O, clock or randomness. The server and the simulator run this same code.

Start with model.py, lifecycle.py and scheduler.py.

    model.py         jobs, attempts, reservations and events
    lifecycle.py     the legal moves of a job and of an attempt
    wait_reasons.py  the reasons for which a queued job waits, with their sentences
    node.py          the room on one node, and how fractional jobs share its GPUs
    constraints.py   the nodes that a job may use, and those that it must
    parts.py         where the parts of a job, such as pods, go on nodes with unequal room
    budgets.py       the tree of budgets
    policy.py        the settings
    unsaved.py       when work that has not been saved may be stopped

    scheduler.py     the way in: facts and the time go in, and events come out
    reported.py      the further facts that come from an engine such as Slurm
    view.py          the part of the scheduler that readers may use
    admission.py     the requests that are refused at once
    eligibility.py   holds, dependencies and arrays
    waiting.py       moves a job between the queue, a reservation and being ineligible
    timers.py        when to look at an attempt again
    lazy.py          values that are worked out when first needed
    verify.py        an independent check of every plan

    books/           what each pool holds, owes and has queued; it decides nothing
    planning/        which jobs start, and which make way
    explaining/      answers for people; it changes nothing
"""
