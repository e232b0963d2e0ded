"""What `fairgpu serve` runs. It puts the store, an executor, the controller, the API and the pages together.

serve.py        starts them in order, and stops them. Read it first
home.py         locks the state folder, and makes its Unix socket
guard.py        refuses everything while that folder or the database is gone
mounts.py       tells which folders are on a network file system
open_files.py   raises the limit of open files, and keeps some free
port.py         opens the TCP port, with TLS
http_server.py  serves an application on those two
sites.py        chooses where jobs run: this machine or a cluster
takeover.py     deals with a database whose last server ran elsewhere
telemetry.py    chooses where the GPUs' readings come from
logs.py         formats the server's own log
"""
