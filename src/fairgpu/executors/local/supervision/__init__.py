"""The code that runs in a supervisor. Start with lifecycle.py.

The launcher loads this package once and forks. It may do so as root, so the package uses only the standard library,
reaches its own modules by relative imports, and imports nothing inside a function.
"""
