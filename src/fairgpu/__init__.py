"""A GPU scheduler that divides GPU time through budgets.

The names in `__all__` are public, and so are the callbacks in `fairgpu.lightning` and `fairgpu.huggingface`.
Every other submodule is internal: see docs/api.md.
"""

import sys

from fairgpu._version import __version__
from fairgpu.errors import BadInput, Conflict, FairgpuError, Forbidden, NotFound, Unavailable

TYPE_CHECKING = False  # This avoids importing `typing`. Type checkers treat the name as true.

__all__ = [
    "Action",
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
        Action,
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


class _OnlyInJobModules:
    """On an older Python, makes the import of any module but the in-job ones fail with a clear message."""

    _ALLOWED = ("__main__", "_version", "errors", "huggingface", "job", "lightning", "resuming")

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        package, _, module = name.partition(".")
        if package == "fairgpu" and module and module not in self._ALLOWED:
            raise ImportError(
                "fairgpu's command, server and client need Python 3.11 or later, and this is "
                f"{sys.version.split()[0]}: install it with a later Python too. Only fairgpu.job, fairgpu.lightning "
                "and fairgpu.huggingface work here."
            )


if sys.version_info < (3, 11):
    sys.meta_path.insert(0, _OnlyInJobModules())
