"""The HTTP API. Read app.py first, and then routes/jobs.py. A request passes through:

connections.py  the limits that hold before its caller is known
identity.py     who is calling, with accounts.py for Unix accounts and origins.py for browsers
rate_limits.py   how much of the server that user may have
bodies.py       what it may say, with budget_bodies.py. validation_errors.py words the refusals
arrivals.py     what a job from another computer gets, and what would keep it from starting
routes/         what is done about it. error_replies.py answers for whatever they raise
bridge.py       the way to the controller's thread

terminal.py and preview_runs.py do the long work of two routes.
"""
