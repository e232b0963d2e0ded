"""A webhook on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def receiver():
    """It keeps the `messages` that it accepts, after answering with each status in `refusals`.

    `paths` has that of every request. It answers only while `open` is set.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            server.paths.append(self.path)
            server.open.wait(60)
            status = server.refusals.pop(0) if server.refusals else 200
            if status == 200 and body:
                server.messages.append(json.loads(body))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.host = f"127.0.0.1:{server.server_port}"
        server.url, server.messages, server.refusals, server.paths = f"http://{server.host}/secret", [], [], []
        server.open = threading.Event()
        server.open.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.open.set()
        server.shutdown()
