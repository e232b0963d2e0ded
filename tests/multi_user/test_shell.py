"""A shell and its ports, on a server that may not look into its users' processes."""

from contextlib import closing

import pytest

from fairgpu import FairgpuError
from fairgpu.client.address import Remote
from fairgpu.client.sockets import open_socket
from fairgpu.client.transport import Transport
from tests.support.terminal import Terminal

pytestmark = pytest.mark.xdist_group("accounts")

LISTEN = """/opt/fairgpu/bin/python -c 'import socket; s = socket.create_server(("127.0.0.1", 0))
print("port", s.getsockname()[1]); s.accept()[0].send(b"hello")'"""


def test_a_shell_is_its_owner_and_leads_to_no_port_of_another_account(lab):
    env = {"FAIRGPU_URL": lab.url, "FAIRGPU_TOKEN": lab.tokens["ada"], "HOME": "/home/ada", "PATH": "/usr/bin:/bin"}
    with closing(Terminal(env, "/", "shell")) as shell:
        job = shell.attached()
        assert shell.run("id -un; stat -c %U $(tty) $FAIRGPU_CHECKPOINT_DIR/.shell") == "ada\nada\nada"
        shell.type(LISTEN + "\r")
        port = shell.expect(r"port (\d+)\s")[1]
        ada = Transport(Remote(lab.url, lab.tokens["ada"]))
        with pytest.raises(FairgpuError, match="does not listen"):
            open_socket(ada, f"/jobs/{job}/ports/{lab.url.rpartition(':')[2]}")
        with open_socket(ada, f"/jobs/{job}/ports/{port}") as own:
            assert own.recv(60) == b"hello"
