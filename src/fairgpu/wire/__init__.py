"""What the /v1 API returns, and so what the client returns and `--json` prints.

Times are ISO 8601 in UTC, durations are seconds and memory is bytes. Later releases may add keys.
The types take TypedDict from typing_extensions, since pydantic needs that one before Python 3.12.
"""

from fairgpu.wire.budgets import Budget, BudgetChanges, BudgetVersion, Grant, ShareRequest, Usage
from fairgpu.wire.figures import BudgetFigures, Comparison, Effect, Figures, Lot, Preview, RepairCounts, Report, Waits
from fairgpu.wire.jobs import (
    Activity,
    Ahead,
    Attempt,
    ExpectedStart,
    Gpus,
    Job,
    Outcome,
    Progress,
    Saves,
    Slot,
    State,
    Tasks,
    Why,
)
from fairgpu.wire.nodes import Maintenance, Node, NodeState, Repair, RepairState, SetAside
from fairgpu.wire.sbatch import Sbatch
from fairgpu.wire.server import Export, Info, NewToken, SignInLink, Token, Upload

__all__ = [
    "Activity",
    "Ahead",
    "Attempt",
    "Budget",
    "BudgetChanges",
    "BudgetFigures",
    "BudgetVersion",
    "Comparison",
    "Effect",
    "ExpectedStart",
    "Export",
    "Figures",
    "Gpus",
    "Grant",
    "Info",
    "Job",
    "Lot",
    "Maintenance",
    "NewToken",
    "Node",
    "NodeState",
    "Outcome",
    "Preview",
    "Progress",
    "Repair",
    "RepairCounts",
    "RepairState",
    "Report",
    "Saves",
    "Sbatch",
    "SetAside",
    "ShareRequest",
    "SignInLink",
    "Slot",
    "State",
    "Tasks",
    "Token",
    "Upload",
    "Usage",
    "Waits",
    "Why",
]
