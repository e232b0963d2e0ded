"""The budgets page (tree.py), its chart of past use (history.py), and the forms that change budgets (forms.py)."""
