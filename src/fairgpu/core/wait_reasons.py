"""The reasons for which the planner passes over a queued job, each with the sentence that users read.

To add a reason, add a member here, and return it from `Search.by_fair_share` in planning/search.py. If it depends only
on the nodes and the job's shape, return it from `FeasibleNodes.obstacle` instead. The queue, `fairgpu why`, dry runs
and the web pages then show the sentence. tests/core/test_reasons.py fails if the planner never gives a reason.

A rule that forbids a start belongs in eligibility.py instead, since the debug lane and reservations bypass that search.
Jobs that are ineligible or have a reservation are explained by explaining/reasons.py.
"""

from enum import Enum, auto


class Outlook(Enum):
    """What a reason implies about the job's wait."""

    OWED = auto()  # The job may be ahead of the work in its way, so the wait counts towards the unsaved limit.
    BEHIND = auto()  # The job is not owed GPUs yet.
    UNKNOWN = auto()  # The job is not owed GPUs, and no start time can be estimated.


class Wait(Enum):
    PROTECTED = Outlook.OWED, "too few GPUs are free or past their minimum runtime"
    FAIR_SHARE = Outlook.BEHIND, "the GPUs are held by work that it does not outrank"
    SPARE = Outlook.BEHIND, "spare work waits for a gap"
    RESERVED_FOR_OTHERS = Outlook.OWED, "its minimum runtime would run into another job's reservation"
    UNSAVED = Outlook.OWED, "the work that it outranks has to save or finish first"
    DISPLACED = Outlook.OWED, "it was just preempted, and does not at once preempt others in turn"
    BURST = Outlook.BEHIND, "jobs that do not save already fill its budget's claim, so it waits for free GPUs"
    HEADROOM = Outlook.OWED, "the remaining room is kept for debug jobs"
    CPUS_KEPT = Outlook.BEHIND, "the CPUs and memory that come free are kept for a job that has waited long"
    MAX_GPUS = Outlook.UNKNOWN, "its budget is at its max_gpus"
    PREEMPT_AFTER = Outlook.BEHIND, "its budget's preempt_after has not passed"
    MAINTENANCE = Outlook.UNKNOWN, "it would run into a maintenance window: see `fairgpu node maintenance list`"
    NO_NODES = Outlook.UNKNOWN, "too few suitable nodes are in service, or work outside fairgpu holds them"

    def __init__(self, outlook: Outlook, sentence: str) -> None:
        self.is_owed = outlook is Outlook.OWED
        self.is_predictable = outlook is not Outlook.UNKNOWN
        self.sentence = sentence
