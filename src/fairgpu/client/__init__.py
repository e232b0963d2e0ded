"""The Python client. It imports little, so that commands start fast. Each file uses those below it.

client.py      has the Client class, with its budget methods in budgets.py. Read it first
sources.py     finds what a command runs, and whether that needs Slurm's variables; shell_syntax.py splits scripts
submitting.py  builds a submission and sends it exactly once; snapshots.py uploads its code
slurm.py       tells the server which partitions of Slurm to govern
reader.py      reads all of a job's output for `fairgpu run`, blocking the job if need be
watch.py       waits for a job to end, and reads its log
arguments.py   converts durations, ids and names to the forms that the API takes
sockets.py     opens WebSockets, and forwards ports through them
transport.py   sends requests, retries them, and turns error replies into exceptions
connection.py  speaks HTTP on one socket
address.py     finds the server, and connects to it
"""

from fairgpu.client.client import Client

__all__ = ["Client"]
