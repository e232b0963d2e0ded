"""What a Kubernetes Service does for the servers. The test cluster has no kube-proxy."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

from fairgpu import Unavailable


def is_ready(server):
    """A server that is slow is asked again, unless it is frozen."""
    with suppress(Unavailable, OSError, HTTPException):
        while "T (stopped)" not in Path(f"/proc/{server.process.pid}/status").read_text():
            with suppress(TimeoutError):
                return server.http("GET", "/readyz", token="", timeout=1)[0] == 200
    return False


@contextmanager
def balancer(servers):
    """Yields a URL that leads to the server that is ready. While none is, connections are dropped."""

    def relay(client, *_):
        if leader := next(filter(is_ready, servers), None):
            port = int(leader.url.rpartition(":")[2])
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
                other = {client: upstream, upstream: client}
                while data := (source := select.select(other, [], [])[0][0]).recv(1 << 16):
                    other[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()
