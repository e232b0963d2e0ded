"""Ports on loopback that no other test can take."""

import atexit
import socket


def reserved_port():
    """A port that stays ours before its server starts and after it dies, when another test's could answer there.

    The kernel hands out no port that is bound. This socket never listens, so a server that asks for the port can.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    atexit.register(holder.close)
    return holder.getsockname()[1]
