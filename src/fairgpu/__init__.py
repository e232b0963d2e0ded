"""A GPU scheduler that divides GPU time through budgets.

The names in `__all__` are public, and so are the callbacks in `fairgpu.lightning` and `fairgpu.huggingface`.
Every other submodule is internal: see docs/compatibility.md.
"""

from fairgpu._version import __version__
from fairgpu.errors import BadInput, Conflict, FairgpuError, Forbidden, NotFound, Unavailable

TYPE_CHECKING = False  # saves importing `typing`; type checkers take the name to be true

__all__ = [
    "Attempt",
    "BadInput",
    "Budget",
    "BudgetChanges",
    "BudgetVersion",
    "Client",
    "Conflict",
    "Export",
    "FairgpuError",
    "Forbidden",
    "Grant",
    "Info",
    "Job",
    "Maintenance",
    "NewToken",
    "Node",
    "NotFound",
    "Preview",
    "Repair",
    "Report",
    "ShareRequest",
    "Token",
    "Unavailable",
    "Why",
    "__version__",
    "job",
]

if TYPE_CHECKING:
    from fairgpu import job
    from fairgpu.client import Client
    from fairgpu.wire import (
        Attempt,
        Budget,
        BudgetChanges,
        BudgetVersion,
        Export,
        Grant,
        Info,
        Job,
        Maintenance,
        NewToken,
        Node,
        Preview,
        Repair,
        Report,
        ShareRequest,
        Token,
        Why,
    )
else:

    def __getattr__(name):
        """Import on first use: every command, and every job's supervisor, pays for what is imported here."""
        if name not in __all__:
            raise AttributeError(f"module 'fairgpu' has no attribute {name!r}")
        from importlib import import_module

        if name == "job":
            return import_module("fairgpu.job")
        return getattr(import_module("fairgpu.client" if name == "Client" else "fairgpu.wire"), name)

    def __dir__():
        return __all__
