import re

import pytest

from fairgpu import Client
from tests.support.machine import Machine
from tests.support.ports import reserved_port
from tests.support.waiting import eventually

CONFIG = """
budgets:
  language: {share: 1, members: [ada]}
  vision: {share: 1, members: [bo]}
sign_in: {admins: [cy]}
"""


class Lab(Machine):
    """Ada and Bo have a budget each, and Cy is an administrator."""

    def open(self):
        self.out("root", f"echo '{CONFIG}' > /etc/fairgpu.yaml")
        self._port = reserved_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.start()
        self.tokens = {name: self.out(name, "fairgpu token create") for name in ("ada", "bo", "cy")}
        self.ada, self.bo, self.cy = (Client(self.url, token) for token in self.tokens.values())

    def start(self):
        self.serve(f"--fake-gpus 4 --config /etc/fairgpu.yaml --port {self._port}")

    def submit(self, script, **options):
        """As Ada. It is quicker than the command line."""
        return self.ada.submit(["sh", "-c", script], **{"cwd": "/home/ada", **options})["id"]

    def printed(self, job, pattern):
        return eventually(lambda: re.search(pattern, b"".join(self.ada.logs(job)).decode()))


@pytest.fixture(scope="package")
def machine(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("machine"))
    try:
        lab.open()
        yield lab
    finally:
        lab.close()


@pytest.fixture
def lab(machine):
    yield machine
    for job in machine.cy.jobs(live=True):
        machine.cy.cancel(job["id"])
    eventually(lambda: not machine.cy.jobs(live=True))
