"""What both ends of a WebSocket must agree on."""

EXEC_WINDOW = 16  # Each end of `exec` sends at most this many messages of data that the other has yet to take.
