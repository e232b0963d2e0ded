"""Who a root server on a real Slurm takes its callers for, on its socket and on its port."""

import json
from contextlib import closing

import pytest

from tests.support.slurm import SlurmCluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("slurm-identity")

HOME, URL = "/var/lib/fairgpu", "http://localhost:8080"
# It prints the status of a request with each credential that it reads.
TRY = f"""python -c '
import http.client, sys
for credential in sys.stdin.read().split():
    connection = http.client.HTTPConnection("{URL[7:]}")
    connection.request("GET", "/v1/info", headers=dict(Authorization="MUNGE " + credential))
    print(connection.getresponse().status)
'"""


@pytest.fixture(scope="module")
def slurm():
    with closing(SlurmCluster()) as slurm:
        slurm.home = ""  # Nobody names a state folder.
        slurm.path("/etc/fairgpu.yaml").write_text("sign_in: {admins: [cy]}")
        slurm.serve("--config /etc/fairgpu.yaml --port 8080")
        eventually(lambda: slurm.run("ada", "fairgpu queue").returncode == 0)
        yield slurm


def who(slurm, user, before=""):
    script = "from fairgpu import Client; info = Client().info(); print(info['user'], info['admin'])"
    return slurm.out(user, f'{before} python -c "{script}"')


def refusal(slurm, user, script):
    done = slurm.run(user, script)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stderr


def test_users_reach_the_socket_as_themselves_and_nothing_else(slurm):
    assert [who(slurm, user) for user in ("root", "ada", "cy")] == ["root True", "ada False", "cy True"]
    assert slurm.out("root", f"find {HOME} -mindepth 1 -perm /077 -printf %P") == "server.sock"
    assert slurm.run("ada", f"ls {HOME}").returncode

    job = slurm.sbatch("ada", "--gres=gpu:1")
    assert json.loads(eventually(lambda: slurm.run("bo", f"fairgpu show {job} --json").stdout))["user"] == "ada"
    eventually(lambda: slurm.json("ada", f"show {job}")["attempts"])
    assert "belongs to ada" in refusal(slurm, "bo", f"fairgpu logs {job}")
    assert "ada's own file" in refusal(slurm, "cy", f"fairgpu logs {job}")
    assert "only root" in refusal(slurm, "cy", "fairgpu token create --user root")


def test_munge_vouches_for_users_on_the_port_and_a_token_does_too(slurm):
    assert who(slurm, "bo", f"FAIRGPU_URL={URL}") == "bo False"
    assert who(slurm, "ada", f"FAIRGPU_TOKEN=$(fairgpu token create) FAIRGPU_URL={URL}") == "ada False"
    assert "in the clear" in refusal(slurm, "bo", "FAIRGPU_URL=http://head:8080 fairgpu queue")

    # This is another login node, which has no socket.
    slurm.path("/etc/fairgpu.url").write_text(f"{URL}\n")
    elsewhere = "unshare -m sh -c 'mount -t tmpfs none /var/lib && setpriv --reuid=bo fairgpu open --json'"
    assert json.loads(slurm.out("root", elsewhere))["user"] == "bo"


def test_a_credential_works_once_and_only_where_it_was_meant_to(slurm):
    munge = f"munge --socket {slurm.conf.parent}/run/munge.sock"
    ours, others = (f"{munge} --string 'fairgpu request to localhost:{port}'" for port in (8080, 8081))
    credentials = f"good=$({ours}); echo $good $good; {others}; {munge} --no-input; echo rubbish"
    assert slurm.out("bo", f"({credentials}) | {TRY}").split() == ["200", "401", "401", "401", "401"]


def test_private_data_leaves_the_server_to_administrators(slurm):
    slurm.out("root", f"echo PrivateData=jobs >> {slurm.conf}; scontrol reconfigure")
    eventually(lambda: "PrivateData hides other people's jobs" in slurm.run("bo", "fairgpu queue").stderr, timeout=60)
    assert who(slurm, "cy") == "cy True"
    assert "401" in slurm.run("bo", f"python -c 'import urllib.request as u; u.urlopen(\"{URL}/metrics\")'").stderr
