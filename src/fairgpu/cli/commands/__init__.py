"""Command NAME is the object NAME in the module NAME, with a "_" after a Python keyword. root.py lists them."""
