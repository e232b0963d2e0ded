"""What `fairgpu serve` runs. It puts the store, an executor, the controller, the API and the dashboard together.

serve.py        starts those parts in order, and stops them. Read it first
home.py         locks the state folder, makes its Unix socket, and notices if its files are removed
mounts.py       detects network file systems, where SQLite is not safe
port.py         opens the TCP port, with TLS
http_server.py  serves the application on the socket and the port
sites.py        chooses where jobs run, and takes over from a server that ran elsewhere
logs.py         formats the server's own log
"""
