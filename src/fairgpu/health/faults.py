"""What a source of health signals says, and which XIDs are the node's fault.

A source may report a fault from any thread. The call never blocks and never raises, and the fault is kept until it is
committed. Report an event once: a repeat is harmless while the node is out of service, but then starts another repair.
"""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Fault:
    node: str
    source: str  # one word: "check", "xid", "gpu", "memory", ...
    message: str  # for people
    fatal: bool = False  # work on these GPUs cannot go on, so it is stopped at once
    gpus: tuple[int, ...] = ()  # as in attempts' slots. Empty means all: use that where the kubelet picks the devices


ReportFault = Callable[[Fault], None]


@dataclass(frozen=True, slots=True)
class Xids:
    """Any other XID is taken to be the application's, as 13, 31, 43, 45, 68 and 94 are, or to be harmless."""

    fatal: frozenset[int] = frozenset({48, 62, 74, 79, 95, 119, 120, 140, 143})
    drain: frozenset[int] = frozenset({46, 64, 109, 110, 136, *range(144, 152), 155, 156, 158})
