"""The Python client. It imports little, so that commands start fast. Each layer uses the next:

client.py      Client, with its budget methods in budgets.py. Read it first. arguments.py converts what they take
submitting.py  what a submission carries
reader.py      has a job wait for whoever reads its output
watch.py       follows a job to its end; snapshots.py uploads a folder; tunnel.py forwards a port
transport.py   requests, retries and errors; sockets.py opens WebSockets in their place
connection.py  HTTP on one socket
address.py     finds the server, and connects
"""

from fairgpu.client.client import Client

__all__ = ["Client"]
