"""The commands. Each is an object of its own name, with a "_" after a Python keyword. root.py says in which module."""
