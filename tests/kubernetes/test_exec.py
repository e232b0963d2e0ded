"""`fairgpu exec` in the pods of a gang."""

import random
import subprocess

from tests.support.server import FAIRGPU
from tests.support.waiting import eventually


def test_a_command_runs_in_the_rank_that_was_named_and_ends_with_its_client(join, terminal):
    server = join()
    client, data = server.client(), random.randbytes(3_000_000)
    job = client.submit(["sh", "-c", "echo $MASTER_ADDR $PWD; sleep 600"], nodes=2, gpus=8)["id"]
    seen = eventually(lambda: b"".join(client.logs(job, rank=1)), timeout=120)
    script = "echo $NODE_RANK $MASTER_ADDR $(pwd) >&2; cat; exit 7"
    done = server.cli("exec", job, "--rank", 1, "sh", "-c", script, input=data, text=False)
    assert (done.returncode, done.stderr, done.stdout == data) == (7, b"1 " + seen, True)

    shell = terminal(server, "exec", job)
    shell.expect(r"[#$] ")
    eventually(lambda: shell.run("stty size") == "40 200")
    command = [*FAIRGPU, "exec", str(job), "sh", "-c", "trap '' HUP; echo $$; exec sleep 600"]
    with subprocess.Popen(command, env=server.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as guest:
        pid = int(guest.stdout.readline())
        guest.kill()
    eventually(lambda: shell.run(f"test -e /proc/{pid}; echo $?") == "1")
    client.cancel(job)
    assert shell.status() != 0
    assert client.wait(job, timeout=60)["state"] == "cancelled"
