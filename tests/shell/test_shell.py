"""`fairgpu shell` and `fairgpu attach` on real pseudo-terminals."""

import re
import shutil
import signal

import pytest

from fairgpu import BadInput, Client, Forbidden
from tests.support.needs import lacking
from tests.support.terminal import DETACH
from tests.support.waiting import eventually

TRAINER = """
trap 'sleep 1; until [ -e seen ]; do sleep 0.05; done; echo "saved after $(cat $FAIRGPU_NOTICE_FILE)"; exit' USR1
echo training$((1 + 1))
while :; do sleep 0.1; done
"""


def preempt(server, gpus=2):
    """Takes the GPUs until the job that it returns is cancelled."""
    return server.client().submit(["sleep", "600"], gpus=gpus)["id"]


def outcomes(server, job):
    return [attempt["outcome"] for attempt in server.client().job(int(job))["attempts"]]


@pytest.mark.parametrize("program", ["bash", "zsh", "dash"])
def test_it_detaches_reattaches_is_preempted_and_finds_its_state_restored(lab, terminal, tmp_path, program):
    if not (path := shutil.which(program)):
        lacking(f"{program} is not installed")
    for name in (".bashrc", ".zshrc", ".shrc"):
        (tmp_path / name).write_text("alias greet='echo from the rc file'\nexport OF_RC=1\n")
    env = {"SHELL": path, "ENV": str(tmp_path / ".shrc"), "UNWANTED": "1"}
    first = terminal(lab, "shell", "--spare", "--grace", "30s", **env)
    job = first.attached()
    assert first.run("greet") == "from the rc file"
    first.run(
        'mkdir "it\'s here" && cd it* && echo kept >file; unset UNWANTED; export OF_RC=2 A="$(printf \'x\\n\\047y\')"'
    )
    first.run("export MASTER_PORT=1 CUDA_VISIBLE_DEVICES=7 FAIRGPU_ATTEMPT=9; local_only=yes; echo scroll$((6 * 7))")
    first.type(DETACH)
    assert first.status() == 0
    first.expect(f"fairgpu attach {job}")
    assert first.modes == first.modes_before

    second = terminal(lab, "attach")
    second.attached()
    second.expect("scroll42")
    assert second.run("echo $local_only") == "yes"
    rival = preempt(lab)
    second.expect(f"Attempt 1 was preempted .made room for job {rival}. *. Job")  # and not killed after its grace
    second.expect(f"Job {job} is queued")
    second.type(DETACH)
    assert second.status() == 0
    lab.client().cancel(rival)

    third = terminal(lab, "attach", job)
    third.expect("scroll42")
    third.expect("GPU memory and running programs did not survive")
    eventually(lambda: "detaches" in third.text)
    assert third.run("pwd; cat file; greet") == f"{tmp_path}/it's here\nkept\nfrom the rc file"
    assert third.run('echo "$A ${UNWANTED-unset} $OF_RC ${local_only-lost}"') == "x\n'y unset 2 lost"
    attempt, gpu, port = third.run("echo $FAIRGPU_ATTEMPT $CUDA_VISIBLE_DEVICES $MASTER_PORT").split()
    assert (attempt, gpu in "01", int(port) > 1024) == ("2", True, True)
    assert "_fairgpu" not in third.run("env")
    if program != "dash":
        assert third.run("fc -l 1 | grep -c 'local_only=ye[s]'") == "1"
    third.run("false")
    third.type("exit\r")
    assert third.status() == 0
    assert outcomes(lab, job) == ["preempted", "completed"]
    assert not list(lab.home.glob(f"**/checkpoints/{job}/.shell"))


def test_it_is_a_real_terminal(lab, terminal, tmp_path):
    (tmp_path / ".bashrc").write_text("set -u -o noclobber; trap 'echo \"it is\" over >left' EXIT")
    shell = terminal(lab, "shell", **{"BASH_FUNC_module%%": "() { echo loaded; }"})
    job = shell.attached()
    assert shell.run("module; cat $FAIRGPU_CHECKPOINT_DIR/.shell/folder") == f"loaded\n{tmp_path}"
    eventually(lambda: shell.run("stty size") == "40 200")  # it is narrower for a moment, so that programs redraw
    shell.resize(30, 150)
    eventually(lambda: shell.run("stty size") == "30 150")
    shell.type("sh -c 'echo started$((1 + 1)); read line; echo got $line; exec sleep 600'\r")
    shell.expect("started2")
    shell.type("\x1a")
    shell.expect("Stopped")
    shell.type("fg\r")
    shell.expect(r"fg.*sleep 600'")
    shell.type("a\x1d\x1db\r")
    shell.expect("got a\x1db")
    shell.type("\x03")
    shell.expect(r"\^C")
    assert shell.run("true; echo alive") == "alive"
    assert shell.run("seq 100000").split() == [str(number + 1) for number in range(100000)]
    shell.run(r"printf '\033[?1049h\033[?1000h\033[6n'")
    shell.type(DETACH)
    shell.expect(r"\x1b\[\?1000l\x1b\[\?1049l")  # what a full-screen program left on is turned off

    again = terminal(lab, "attach", job)
    again.expect(r"\x1b\[\?1049h")
    assert "\x1b[6n" not in again.text
    again.type("no-such-command; exit\r")
    assert again.status() == 0
    assert (tmp_path / "left").read_text() == "it is over\n"
    assert lab.client().job(int(job))["state"] == "succeeded"


def test_a_program_in_the_foreground_gets_its_signal_and_grace(lab, terminal, tmp_path):
    (tmp_path / "train").write_text(TRAINER)
    shell = terminal(lab, "shell", "--spare", "--signal", "USR1")
    shell.attached()
    shell.type("bash\r")  # one that is started inside does not hold things up either
    shell.type("trap : USR1; sh train\r")
    shell.expect("training2")
    rival = preempt(lab)
    shell.expect(f"has its notice: preempted for job {rival}")  # It is shown only while the job is still stopping.
    (tmp_path / "seen").touch()
    shell.expect(f"saved after preempted for job {rival}")
    shell.expect(r"Attempt 1 was preempted \(made room")


def test_its_state_outlasts_a_sigkill(lab, terminal, tmp_path):
    (tmp_path / "deep").mkdir()
    shell = terminal(lab, "shell", "--spare", "--grace", "2s")
    shell.attached()
    shell.run("export KEPT=yes")
    shell.type("cd deep && sh -c 'trap \"\" TERM HUP; echo deaf$((1 + 1)); sleep 600'\r")
    shell.expect("deaf2")
    rival = preempt(lab)
    shell.expect("Attempt 1 was preempted .Killed")
    lab.client().cancel(rival)
    shell.attached()
    assert shell.run("echo $KEPT $PWD; history | grep -c 'cd dee[p]'") == f"yes {tmp_path}/deep\n1"


def test_it_outlives_its_client_and_the_server(lab, terminal):
    first = terminal(lab, "shell")
    job = first.attached()
    pid = first.run("echo $$")
    first.process.send_signal(signal.SIGKILL)
    second = terminal(lab, "attach")
    second.attached()
    second.type("echo before$((1 + 1)); until [ -e go ]; do sleep 0.05; done; echo meanwhile$((1 + 1))\r")
    second.expect("before2")
    lab.kill()
    second.expect("The connection is lost")
    open(f"/proc/{pid}/cwd/go", "w").close()  # noqa: PTH123
    lab.start()
    second.expect("Connected again.*meanwhile2")
    assert second.run("echo $$") == pid
    assert second.text.count("before2") == 1
    assert outcomes(lab, job) == ["running"]


def test_it_warns_before_protection_ends(lab, terminal):
    shell = terminal(lab, "shell", "--min-runtime", "1s")
    shell.expect("Protection is over. If this shell is preempted, GPU memory and running programs will be lost")
    lab.client().cancel(lab.client().jobs(live=True)[0]["id"])
    assert shell.status() == 1
    shell.expect("was cancelled")


def test_it_says_why_it_waits_and_ctrl_c_then_cancels(lab, terminal):
    preempt(lab)
    shell = terminal(lab, "shell")
    job = shell.expect(r"Job (\d+) is queued: \w+")[1]
    shell.type("\x03")
    assert shell.status() == 130
    assert lab.client().job(int(job))["state"] == "cancelled"


@pytest.mark.parametrize("over_tcp", [False, True])
def test_a_workspace_borrows_gpus_as_its_owner(lab, terminal, over_tcp):
    token = lab.client().create_token(user="ada")["token"]
    env = {"FAIRGPU_URL": lab.url, "FAIRGPU_TOKEN": token} if over_tcp else {}
    shell = terminal(lab, "shell", "--gpus", 0, **env)
    job = int(shell.attached())
    assert shell.run('cd /; echo "[$CUDA_VISIBLE_DEVICES]"') == "[]"
    assert token not in shell.run("env")
    assert shell.run("fairgpu run --debug --gpus 2 printenv CUDA_VISIBLE_DEVICES FAIRGPU_JOB_ID").endswith(
        f"\n0,1\n{job + 1}"
    )
    assert lab.client().job(job + 1)["user"] == lab.client().job(job)["user"]
    shell.type("exit\r")
    assert shell.status() == 0


def test_a_workspaces_token_ends_with_it_though_no_client_watches(lab):
    ada = Client(lab.url, lab.client().create_token(user="ada")["token"])
    command = ["sh", "-c", "echo token=$FAIRGPU_TOKEN.; sleep 600"]
    options = {"gpus": 0, "terminal": True, "env": {"FAIRGPU_URL": lab.url}}
    before = ada.tokens()
    with pytest.raises(BadInput):
        ada.submit(command, **options, pool="none")
    job = ada.submit(command, **options)["id"]
    inside = Client(lab.url, eventually(lambda: re.search(r"token=(.+)\.", b"".join(ada.logs(job)).decode()))[1])
    assert inside.info()["user"] == "ada"
    assert [token["name"] for token in ada.tokens()[len(before) :]] == [f"shell of job {job}"]
    with pytest.raises(BadInput, match="kept for `fairgpu shell`"):
        ada.create_token(name=f"shell of job {job}")
    ada.wait(ada.cancel(job)["id"])
    with pytest.raises(Forbidden, match="revoked"):
        inside.info()
    assert ada.tokens() == before


def test_refusals(lab, terminal):
    result = lab.cli("shell")
    assert (result.returncode, "needs a terminal" in result.stderr) == (2, True)
    assert not lab.client().jobs(live=True)
    batch = preempt(lab)
    assert not lab.client().submit(["bash"], hold=True)["terminal"]  # it only looks like a shell
    for arguments, status, words in [([], 1, "you have no shell"), ([batch], 2, "is not a shell")]:
        refused = terminal(lab, "attach", *arguments)
        assert refused.status() == status
        refused.expect(words)
        assert refused.modes == refused.modes_before
