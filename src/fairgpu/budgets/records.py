"""The records of the budgeting process: versions of the tree, grants and requests. Their fields are columns."""

from dataclasses import fields
from typing import Literal, NamedTuple

from fairgpu.core.budgets import Budget, Move


class Grant(NamedTuple):
    """A temporary share for a budget, in every pool."""

    id: int
    path: str
    share: float
    starts: int
    ends: int
    author: str
    reason: str
    state: Literal["planned", "active", "lapsed", "revoked"]

    @property
    def live(self) -> bool:
        return self.state in ("planned", "active")

    @property
    def due(self) -> int:
        """When a live grant next changes by itself."""
        return self.starts if self.state == "planned" else self.ends


class ShareRequest(NamedTuple):
    """A request for a grant or, without a duration, for a new standing share."""

    id: int
    path: str
    share: float
    duration: int | None
    author: str
    reason: str
    made: int
    state: Literal["pending", "approved", "declined", "withdrawn"] = "pending"
    decided: int | None = None
    decided_by: str | None = None
    answer: str | None = None


class Edit(NamedTuple):
    """One budget before and after a change. None means that it did not exist."""

    path: str
    before: Budget | None
    after: Budget | None

    @property
    def fields(self) -> list[str]:
        """The fields that it touches. Adding, removing, archiving and restoring touch them all."""
        _, before, after = self
        names = [field.name for field in fields(Budget)]
        if before is None or after is None or before.archived != after.archived:
            return names
        return [name for name in names if getattr(before, name) != getattr(after, name)]


class Version(NamedTuple):
    """One change to the budgets. Its paths are as they were just after the change."""

    version: int
    at: int
    author: str
    reason: str
    sentences: list[str]
    paths: list[str]  # These are all the budgets that it concerns.
    edits: list[Edit]
    moved: Move | None
    granted: int | None  # This is the id of the grant that it made.
    undoes: int | None
