"""The single writer: it joins the core, the store and an executor. Read controller.py first, and then lab.py.

controller.py     the thread, and its step
lab.py            all that it holds in memory
attempts.py       instructions to the executor, and observations from it
inventory.py      each node's state, from what the executor sees
clock.py          its time

What it is asked to do or to show is in jobs/, budgets/, nodes.py, tokens.py, reports/ and metrics/. What it does
unasked is in health/, telemetry/ and file_cleaner.py. These share array_indices.py, gc_pause.py, and outbox.py, which
posts to webhooks what messages.py has stored.
"""
