"""Schedule the pods that other tools make, such as those of Jobs and Ray clusters. Read model.py first.

From pods to jobs:
    registry.py    sorts pods into workloads, and reviews each when it changes
    marks.py       which group a pod belongs to
    kinds.py       what Jobs and operators' objects say of their groups
    owners.py      mirrors those objects
    review.py      a workload's size, options, hindrance and end
    reports.py     describes it to the controller
    engine.py      takes the controller's calls, and refers people to kubectl
    events.py      tells pods why they wait
    rights.py      checks the added rights at the start

Where pods may run:
    needs.py       what a pod asks of its node, with selectors.py
    layout.py      mirrors nodes and bound pods, and storage.py the volumes
    filters.py     the nodes for one pod, and gang.py those for several
    shapes.py      turns a group into a request
    assignment.py  chooses each member's node

Attempts:
    attempts.py    keeps the live ones
    attempt.py     takes one from binding to its end
    seat.py        one member and its node
    stop.py        stops pods without using up their owner's retries
    ending.py      reads how an attempt ended
"""
