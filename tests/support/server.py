"""A real `fairgpu serve` process for tests."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

from fairgpu import Client
from fairgpu.client.address import Local, Remote
from tests.support.waiting import eventually

FAIRGPU = [sys.executable, "-m", "fairgpu"]


def http_connection(address, timeout=60):
    """For requests that the client would never make."""
    connection = HTTPConnection(address.host)
    connection.sock = address.connect(timeout)
    return connection


class Server:
    def __init__(self, folder, config=None, options=("--fake-gpus", "8"), program=FAIRGPU, home=None):
        self.program = program
        self.folder, self.home = folder, home or folder / "home"
        self.log_file = folder / "server.log"
        self.options = list(options)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("FAIRGPU_", "CUDA_"))}
        self.env["FAIRGPU_HOME"] = str(self.home)
        self.process = None
        self.share_account = "--port" in options and {"--kubeconfig", "--multi-user"}.isdisjoint(options)
        folder.mkdir(parents=True, exist_ok=True)
        if config:
            (folder / "fairgpu.yaml").write_text(config)
            self.options += ["--config", "fairgpu.yaml"]

    def start(self, until="event=ready"):
        with self.log_file.open("w") as log:
            command = [*self.program, "serve", *self.options, *["--share-account"] * self.share_account]
            self.process = subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=log, stderr=log)
        eventually(lambda: until in self.log or self.process.poll() is not None, timeout=60)
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait(30)

    def close(self):
        """Jobs outlive a server, so cancel them first."""
        if self.process is None:
            return
        if self.process.poll() is not None:
            self.start()
        try:
            client = self.client()
            for job in client.jobs(live=True):
                client.cancel(job["id"])
            eventually(lambda: not client.jobs(live=True), timeout=60)
        finally:
            self.kill()

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def url(self):
        return re.search(r"url=(\S+)", self.log)[1]

    def client(self):
        return Client(home=self.home)

    def restart(self):
        self.kill()
        return self.start()

    def http(self, method, path, body=None, token=None, headers=None, timeout=60):
        """The status and the reply. With a token, even an empty one, it goes over TCP."""
        address = Local(str(self.home)) if token is None else Remote(self.url, token)
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        with closing(http_connection(address, timeout)) as connection:
            connection.request(
                method, path, body, {"Content-Type": "application/json", **address.headers, **(headers or {})}
            )
            response = connection.getresponse()
            data = response.read()
        return response.status, json.loads(data) if response.getheader("Content-Type") == "application/json" else data

    def cli(self, *arguments, **options):
        options = {"cwd": self.folder, "env": self.env, "capture_output": True, "text": True, "timeout": 90} | options
        return subprocess.run([*self.program, *map(str, arguments)], **options)
