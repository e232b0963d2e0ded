"""Two real Unix accounts on one server: neither can read, signal or spend what is the other's."""

import json
import os
import re
from contextlib import closing
from ipaddress import ip_network

import pytest

from fairgpu.api import identity
from fairgpu.client.address import Remote
from fairgpu.config.sign_in import Proxy, SignIn
from fairgpu.errors import BadInput, Forbidden
from tests.support.machine import HOME
from tests.support.routes import ROUTES
from tests.support.server import http_connection
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("accounts")

IDLE = "echo pid=$$ parent=$PPID; while :; do sleep 0.05; done"
PIDS = r"pid=(\d+) parent=(\d+)\n"


def test_a_job_is_its_submitter_and_nothing_more(lab):
    job = 'id; grep -E "^(Uid|Gid|CapPrm|NoNewPrivs)" /proc/self/status; ls /proc/$$/fd; umask; env'
    lines = lab.out("ada", f"umask 027; MINE=1 fairgpu run -- sh -c '{job}; echo 1 >/dev/stderr'")
    lines, uid = [line.split() for line in lines.splitlines()], str(lab.uids["ada"])
    assert lines[0] == lab.out("ada", "id").split() and "(lab)" in lines[0][2]
    assert lines[1:5] == [["Uid:", *[uid] * 4], ["Gid:", *[uid] * 4], ["CapPrm:", "0" * 16], ["NoNewPrivs:", "1"]]
    assert lines[5:9] == [["0"], ["1"], ["2"], ["0027"]]
    assert ["MINE=1"] in lines and ["SERVER_SECRET=1"] not in lines and lines[-1] == ["1"]


def test_a_job_holds_none_of_the_servers_keys(lab):
    if lab.run("root", "cat /proc/keys").returncode or os.uname().machine != "x86_64":
        pytest.skip("this needs the kernel's keyrings, and knows their system call only on x86-64")
    session_keyring = "python3 -c 'import ctypes; print(\"keyring\", ctypes.CDLL(None).syscall(250, 0, -3, 0))'"
    jobs = [lab.submit(session_keyring, env={"PATH": "/opt/fairgpu/bin:/bin"}) for _ in range(2)]
    assert len({lab.printed(job, r"keyring (\d+)\n")[1] for job in jobs}) == 2


def test_only_the_launcher_is_root(lab):
    supervisor = lab.status(lab.printed(lab.submit(IDLE), PIDS)[2])
    server, ada = lab.out("root", "id -u fairgpu"), str(lab.uids["ada"])
    assert supervisor["Uid"][:3] == [server, ada, server] and int(supervisor["CapPrm"][0], 16) == 0
    status = lab.status(lab.server_pid)
    assert status["Uid"] == [server] * 4 and "0" not in status["Gid"] + status["Groups"]
    assert lab.status(supervisor["PPid"][0])["Uid"] == ["0"] * 4


def test_none_of_the_servers_libraries_is_loaded_as_root(lab):
    spy = "import atexit, sys; from fairgpu.cli import main; atexit.register(lambda: print(*sys.modules)); main()"
    done = lab.run("root", f"FAIRGPU_HOME=/home/ada/state python -c '{spy}' serve --multi-user")
    assert "/home/ada is closed" in done.stderr
    loaded = set(done.stdout.split())
    assert "fairgpu.cli.as_root" in loaded
    assert not {"fastapi", "uvicorn", "sqlalchemy", "sqlite3", "ruamel", "pydantic", "fairgpu.core"} & loaded


def test_neither_can_spend_the_others_budget_or_act_on_their_jobs(lab):
    job = lab.submit(IDLE)
    pid, supervisor = lab.printed(job, PIDS).groups()
    assert "not a member" in lab.refusal("bo", "fairgpu submit --budget language true")
    assert "not a member" in lab.refusal("ada", "fairgpu submit --budget vision true")
    assert "belongs to ada" in lab.refusal("bo", f"fairgpu cancel {job}")
    assert "belongs to ada" in lab.refusal("bo", f"fairgpu logs {job}")
    assert "administrator" in lab.refusal("bo", "fairgpu node drain $(hostname)")
    for victim in (pid, supervisor, lab.server_pid):
        assert "not permitted" in lab.refusal("bo", f"kill -0 {victim}")
    assert lab.ada.job(job)["state"] == "running"


def test_secrets_are_in_no_file_or_reply_that_another_user_can_get(lab):
    lab.out("ada", "printf '#!/bin/sh\\n# hunter2\\necho $KEY | tee $FAIRGPU_CHECKPOINT_DIR/key\\n' > job.sh")
    lab.out("ada", f"echo '{IDLE}' >> job.sh")
    running = int(lab.out("ada", "KEY=hunter2 fairgpu submit job.sh"))
    broken = int(lab.out("ada", "fairgpu submit -- 'train --key hunter2'"))
    queued = lab.submit("echo hunter2", gpus=4, env={"KEY": "hunter2"})
    pid, supervisor = lab.printed(running, PIDS).groups()
    lab.ada.wait(broken)
    lab.printed(broken, "hunter2.*separate words")

    # Listing is forbidden too, so root supplies the names.
    files = lab.out("root", f"grep -rl -D skip hunter2 {HOME}").split()
    assert {"key", "log.0", "job.sh"} <= {file.rpartition("/")[2] for file in files}
    files = lab.out("root", f"find {HOME} -type f ! -name notice").split()
    files += [f"/proc/{each}/{name}" for each in (pid, supervisor) for name in ("environ", "mem", "fd/1", "cwd/.")]
    assert lab.out("bo", f"for f in {' '.join(files)}; do ! test -r $f -o -w $f || echo $f; done") == ""
    assert "hunter2" not in lab.run("bo", "cat /proc/[0-9]*/cmdline").stdout + lab.log

    paths = {
        route[4:].replace("{id}", str(job)) for route in ROUTES if route[:3] == "GET" for job in range(1, queued + 1)
    }
    address = Remote(lab.url, lab.tokens["bo"])
    with closing(http_connection(address)) as connection:
        for path in (*(path for path in paths if "{" not in path), "/v1/jobs?live=true"):
            connection.request("GET", path.replace("/logs", "/logs?attempt=1"), headers=address.headers)
            assert b"hunter2" not in connection.getresponse().read(), path
    assert lab.ada.job(queued)["command"] == lab.cy.job(queued)["command"] == ["sh", "-c", "echo hunter2"]
    assert json.loads(lab.out("bo", f"fairgpu show {queued} --json"))["command"] == []


def test_an_owner_cannot_touch_the_supervisor_or_its_records_and_is_preempted(lab):
    job = lab.submit(f"trap '' TERM; {IDLE}", gpus=2, min_runtime=0, grace="1s")
    # A job with so short a grace may be killed before it has read its notice.
    reader = lab.submit(f"trap 'cat $FAIRGPU_NOTICE_FILE; exit' TERM; {IDLE}", gpus=2, min_runtime=0)
    lab.printed(reader, PIDS)
    pid, supervisor = lab.printed(job, PIDS).groups()
    folder = f"{HOME}/attempts/{job}.1"
    tries = [
        f"kill -STOP {supervisor}",
        f"prlimit --pid {supervisor} --nofile=0",
        f"ls /proc/{supervisor}/fd",
        f"touch {folder}/exit",
        f"test -w {folder}/stop -o -r {folder}/stop -o -w {folder}/news -o -w {folder}/claim",
        f"flock -n -s {folder} true",
        f"ln -s /etc/shadow {folder}/log.1",
        f"mv {HOME}/users/{lab.uids['ada']} {HOME}/users/moved",
    ]
    assert lab.out("ada", "".join(f"! {each} || echo '{each}'\n" for each in tries)) == ""
    assert lab.out("bo", "fairgpu run --gpus 4 -- id -un") == "bo"
    assert lab.ada.job(job)["attempts"][0]["outcome"] == "preempted"
    assert "preempted for job" in b"".join(lab.ada.logs(reader, attempt=1)).decode()
    assert not lab.status(pid)


def test_a_job_that_hides_from_proc_is_stopped_all_the_same(lab):
    hide = "import ctypes, os, time; ctypes.CDLL(None).prctl(4, 0); os.fork(); print('hidden'); time.sleep(300)"
    lab.out("root", "mount -o remount,hidepid=invisible /proc")
    try:
        job = lab.submit(f'trap "" TERM; exec /opt/fairgpu/bin/python -c "{hide}"', grace="0.3s")
        lab.printed(job, "(?s)hidden.*hidden")
        lab.ada.cancel(job)
        assert lab.ada.wait(job, timeout=30)["attempts"][0]["exit_code"] == 137
    finally:
        lab.out("root", "mount -o remount,hidepid=off /proc")


def test_paths_that_a_user_chooses_get_only_that_users_rights(lab):
    lab.out("ada", f"ln -sf {HOME}/fairgpu.db link")
    folders = ("/home/bo", f"{HOME}/users/{lab.uids['bo']}")
    for folder in folders:
        with pytest.raises(BadInput, match="could not enter"):
            lab.submit("true", cwd=folder)
    # A folder that an earlier job may yet make is checked only when the job starts.
    first = lab.submit("true")
    for options in ({"output": "link"}, *({"cwd": folder, "after": [first]} for folder in folders)):
        job = lab.submit("true", **options)
        assert lab.ada.wait(job)["exit_code"] == 126
        lab.printed(job, "Permission denied|No such file")


def test_a_killed_supervisors_processes_are_cleared_and_no_one_elses(lab):
    job = lab.submit(f"(setsid sh -c 'echo daemon=$$; exec sleep 300' &); {IDLE}", requeue=False)
    bystander = lab.printed(lab.submit(IDLE), PIDS)[1]
    daemon, (pid, supervisor) = lab.printed(job, r"daemon=(\d+)\n")[1], lab.printed(job, PIDS).groups()
    lab.out("root", f"kill -KILL {supervisor}")
    assert lab.ada.wait(job)["attempts"][0]["outcome"] == "lost"
    assert not lab.status(pid) and not lab.status(daemon) and lab.status(bystander)


def test_a_job_outlives_the_launcher_and_the_server(lab):
    job = lab.submit("echo pid=$$ parent=$PPID; until [ -e go ]; do sleep 0.05; done; exit 6")
    launcher = lab.status(lab.printed(job, PIDS)[2])["PPid"][0]
    lab.out("root", f"kill -KILL {launcher}")
    assert lab.server.wait(60) == 1
    assert "the launcher died" in lab.log
    assert "systemctl start fairgpu" in lab.refusal("ada", "fairgpu queue")
    assert "add --multi-user" in lab.refusal("root", f"FAIRGPU_HOME={HOME} fairgpu serve --fake-gpus 1")
    lab.start()
    assert lab.ada.job(job)["state"] == "running"
    lab.out("ada", "touch go")
    done = lab.ada.wait(job)
    assert (done["exit_code"], len(done["attempts"])) == (6, 1)


def test_jobs_and_tokens_are_for_ordinary_accounts(lab):
    assert "root is a system account" in lab.refusal("root", "fairgpu submit --budget vision true")
    assert "fairgpu is a system account" in lab.refusal("fairgpu", "fairgpu submit --budget vision true")
    for name, why in (("root", "system"), ("nobody", "system"), ("ghost", "no Unix account")):
        assert why in lab.refusal("root", f"fairgpu token create --user {name}")
    assert "only root" in lab.refusal("cy", "fairgpu token create --user ada")
    lab.out("root", "echo di:x:61234:61234::/:/bin/sh >> /etc/passwd")
    token = lab.out("root", "fairgpu token create --user di; sed -i /^di:/d /etc/passwd")
    assert "no Unix account" in lab.refusal("bo", f"FAIRGPU_URL={lab.url} FAIRGPU_TOKEN={token} fairgpu queue")


@pytest.mark.parametrize("name", ["ada", "fairgpu", "root"])
def test_a_second_uid_with_the_same_name_gets_none_of_its_rights(lab, name):
    twin = "setpriv --reuid=61235 --regid=61235 --clear-groups fairgpu token create"
    script = f"echo {name}:x:61235:61235::/:/bin/sh >> /etc/passwd; trap 'sed -i /:61235:/d /etc/passwd' EXIT; {twin}"
    assert f"are both called {name}" in lab.refusal("root", script)


def test_a_proxy_on_this_machine_is_not_trusted():
    with pytest.raises(BadInput, match="any user of this machine"):
        identity.check_proxy(SignIn(proxy=Proxy("x-user", (ip_network("127.0.0.1"),))))
    with pytest.raises(Forbidden, match="any user of this machine"):
        identity.check_proxy_is_remote("127.0.0.2")


def test_ones_own_server_comes_before_the_machines(lab):
    own = "mkdir -p .local/state/fairgpu; touch .local/state/fairgpu/server.sock"
    assert f"FAIRGPU_HOME={HOME}" in lab.refusal("cy", f"{own}; fairgpu queue")
    lab.out("cy", "rm .local/state/fairgpu/server.sock; fairgpu queue")


def test_nothing_is_sent_to_a_socket_that_anyone_could_have_planted(lab):
    lab.out("root", "install -d -m 1777 /var/lib/shared")
    listener = (
        "import os, socket; os.umask(0); os.mkdir('/var/lib/shared/home'); s = socket.socket(socket.AF_UNIX); "
        "s.bind('/var/lib/shared/home/server.sock'); s.listen(); os.fork() and os._exit(0); os.closerange(0, 3); "
        "got = s.accept()[0].recv(99); open('got', 'w').write(repr(got))"
    )
    lab.out("bo", f'python -c "{listener}"')
    refusal = lab.refusal("ada", "FAIRGPU_HOME=/var/lib/shared/home fairgpu submit true")
    assert f"uid {lab.uids['bo']} listens there" in refusal
    assert eventually(lambda: lab.run("bo", "cat got").stdout) == "b''"


@pytest.mark.parametrize(
    ("user", "script", "hint"),
    [
        ("ada", "", "sudo"),
        ("root", "install -d -o bo /var/lib/bos; FAIRGPU_HOME=/var/lib/bos", "is not fairgpu's"),
        ("root", "install -d -o bo /var/lib/bos; FAIRGPU_HOME=/var/lib/bos/state", "not only root can change"),
        ("root", "ln -s /var/log /var/lib/link; FAIRGPU_HOME=/var/lib/link", "must not be a link"),
    ],
)
def test_root_refuses_a_folder_that_it_cannot_trust(lab, user, script, hint):
    assert re.search(hint, lab.refusal(user, f"{script} fairgpu serve --multi-user --fake-gpus 1"))


def test_only_its_owner_resubmits_a_job_and_it_finds_its_save(lab):
    first = lab.submit(
        "cat $FAIRGPU_CHECKPOINT_DIR/step || { id -un >$FAIRGPU_CHECKPOINT_DIR/step; echo fairgpu: saved; false; }"
    )
    assert lab.ada.wait(first, 60)["attempts"][0]["saved"]
    with pytest.raises(Forbidden, match="only they may resubmit"):
        lab.cy.resubmit(first)
    lab.printed(lab.ada.resubmit(first)["id"], "^ada\n$")
