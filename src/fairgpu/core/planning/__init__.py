"""Which jobs start, and which make way. A planner reads the books and yields decisions for the scheduler to carry out.

decisions.py              the interface of a planner, which the simulator's other policies implement too
planner.py                one pass over a pool's queue
precedents.py             which jobs need no search, because one like them was just refused
search.py                 what one job can get, or else why it waits
feasible_nodes.py         the nodes on which a job of some shape could run
fair_share.py             the budgets and users that a job is ahead of
victims.py                which of their attempts the job may stop now
placement.py              the best nodes, and the cheapest victims there
reservation_rationing.py  which jobs may make a reservation
reservation_timing.py     when nodes will come free
estimates.py              which unsaved work and which nodes need no closer look
reservations.py           making, moving and clearing a reservation
debug_lane.py             the debug lane's caps, and the headroom that is kept for it
cpu_jobs.py               what jobs without GPUs may take, stop and keep
limits.py                 a budget's max_gpus
"""
