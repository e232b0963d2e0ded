"""Budgets, and the changes, grants and requests that shape them."""

from typing import Literal

from typing_extensions import TypedDict

from fairgpu.wire.jobs import Gpus


class Usage(TypedDict):
    """A budget in one pool. `claim` is its fraction of the pool, and the hours cover the policy's window."""

    pool: str
    share: float
    claim: float
    gpus: Gpus
    spare_gpus: Gpus
    queued_gpus: Gpus
    used_gpu_hours: float
    wanted_gpu_hours: float
    claim_gpu_hours: float


class Grant(TypedDict):
    """A share for a time. `user` gave it."""

    id: int
    path: str
    share: float
    start: str
    end: str
    state: Literal["planned", "active", "lapsed", "revoked"]
    user: str
    reason: str


class Budget(TypedDict):
    """`share` is the weight among siblings that is in force: that of `grant` if there is one, or `standing_share`.

    Jobs are charged to leaves. `version` is the whole tree's.
    """

    path: str
    share: float
    standing_share: float
    grant: Grant | None
    leaf: bool
    archived: bool
    purpose: str
    members: list[str]
    managers: list[str]
    limits: dict[str, float]
    pools: list[Usage]
    version: int


class BudgetChanges(TypedDict):
    """One sentence per difference. `applied` is false for a dry run, or if there were none.

    `claims` says how each claim moves, and `warnings` what may not have been meant. `version` is the tree's
    afterwards, and `grant` is the one that was made or revoked.
    """

    changes: list[str]
    claims: list[str]
    warnings: list[str]
    applied: bool
    version: int
    grant: Grant | None


class BudgetVersion(TypedDict):
    """One change on record. `paths` are the budgets that it concerned, as they were called then."""

    version: int
    at: str
    author: str
    reason: str
    changes: list[str]
    paths: list[str]
    undoes: int | None


class ShareRequest(TypedDict):
    """`user` asks for a grant of that `duration` or, if it is null, for a standing share."""

    id: int
    path: str
    share: float
    duration: float | None
    user: str
    reason: str
    created: str
    state: Literal["pending", "approved", "declined", "withdrawn"]
    decided: str | None
    decided_by: str | None
    answer: str | None
