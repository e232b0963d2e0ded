"""Terminals and ports, which only a job's owner may reach."""

from contextlib import closing
from pathlib import Path
from urllib.request import urlopen

import pytest

from fairgpu.client.sockets import open_socket
from fairgpu.errors import Forbidden, Unavailable
from fairgpu.executors.local.interactive import _socket_name
from tests.support.machine import HOME
from tests.support.terminal import Terminal

pytestmark = pytest.mark.xdist_group("accounts")


def terminal(lab, user, *arguments):
    env = {"PATH": "/usr/bin:/bin", "HOME": f"/home/{user}", "SHELL": "/bin/bash", "TERM": "dumb"}
    return closing(Terminal({**env, "FAIRGPU_URL": lab.url, "FAIRGPU_TOKEN": lab.tokens[user]}, "/", *arguments))


def test_a_shell_is_its_owners_alone_and_comes_back_after_a_preemption(lab):
    with terminal(lab, "ada", "shell", "--gpus", "4", "--spare") as shell:
        job = shell.attached()
        assert shell.run("cd; export KEY=hunter2; id -un; stat -c %U $(tty)").split() == ["ada", "ada"]
        with pytest.raises(Forbidden, match="not even an administrator"):
            open_socket(lab.cy._transport, f"/jobs/{job}/terminal")
        name = _socket_name(Path(HOME, "attempts", f"{job}.1"))
        knock = (
            "import re, socket; s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET); "
            f"s.connect(chr(0) + re.search('{name}.*', open('/proc/net/unix').read())[0]); print(s.recv(99))"
        )
        assert lab.out("bo", f'python -c "{knock}"') == "b''"
        state = f"{HOME}/users/{lab.uids['ada']}/checkpoints/{job}/.shell/variables"
        assert "Permission denied" in lab.refusal("bo", f"cat {state}")
        lab.out("bo", "fairgpu run true")
        shell.expect("Your shell is back")
        assert shell.run("echo $KEY $PWD") == "hunter2 /home/ada"


def test_a_port_is_forwarded_only_to_its_owner_and_only_if_it_is_theirs(lab):
    job = lab.submit("echo hunter2 > page; exec /opt/fairgpu/bin/python -m http.server -b 127.0.0.1 0")
    port = lab.printed(job, r"port (\d+)")[1]
    for other in (lab.bo, lab.cy):
        with pytest.raises(Forbidden, match="only they may connect to it"):
            open_socket(other._transport, f"/jobs/{job}/ports/{port}")
    with terminal(lab, "ada", "forward", job, port) as forward:
        url = forward.expect(r"(http://(?:localhost|127.0.0.1):\d+)\D")[1]
        with urlopen(f"{url}/page", timeout=60) as reply:
            assert reply.read() == b"hunter2\n"
    with pytest.raises(Unavailable, match="does not listen on port"):
        open_socket(lab.ada._transport, f"/jobs/{job}/ports/{lab.url.rpartition(':')[2]}")
