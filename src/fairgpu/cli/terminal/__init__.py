"""A job's terminal on the user's own, for `shell` and `attach`. Read session.py first."""
