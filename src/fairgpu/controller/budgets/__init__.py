"""The budgeting process.

A proposal (proposals.py, undo.py, requests.py) works out a plan and alters nothing. `change` (changes.py) previews
that plan, or checks it against the caller's role (roles.py) and records it as the next version.
"""

from fairgpu.controller.budgets.changes import apply, change, install
from fairgpu.controller.budgets.showing import views
from fairgpu.controller.budgets.wording import differences

__all__ = ["apply", "change", "differences", "install", "views"]
