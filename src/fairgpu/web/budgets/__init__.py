"""The budgets page (tree.py), its chart of past use (history.py), and the forms that change budgets (forms.py)."""

from fairgpu.web.budgets import forms, tree

ROUTERS = [tree.router, forms.router]
