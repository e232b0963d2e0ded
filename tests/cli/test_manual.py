"""The manual's tutorials, and its examples of jobs, run as written against real servers."""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.ports import reserved_port
from tests.support.server import Server
from tests.support.terminal import DETACH, Terminal

DOCS = Path(__file__).parents[2] / "docs"
PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.S | re.M)


@pytest.fixture
def follow(tmp_path_factory):
    """Runs a tutorial's commands in one shell. It returns their output, and a client of the state that they left."""
    folder, homes = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("tmp")
    server = Server(folder)

    def follow(page):
        script = "".join(blocks(page, "sh")).replace("8080", str(reserved_port()))
        env = server.env | {"PATH": PATH, "TMPDIR": str(homes), "HOME": str(folder)}
        with (folder.parent / f"{page}.out").open("w+") as output:
            command = ["bash", "-exc", f"{script}\nwait"]
            shell = subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output, start_new_session=True)
            try:
                with suppress(subprocess.TimeoutExpired):
                    shell.wait(120)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
            status, text = shell.wait(), Path(output.name).read_text()
        (server.home,) = homes.glob("tmp.*")
        server.env["FAIRGPU_HOME"] = str(server.home)
        server.start()  # It cancels, as it closes, any job that a failed tutorial left running.
        assert status == 0, text
        return text, server.client()

    yield follow
    server.close()


def test_the_tutorial_for_researchers(follow):
    output, client = follow("researchers.md")
    training = next(job for job in client.jobs() if "train.py" in job["command"])
    logs = (b"".join(client.logs(training["id"], attempt=number)) for number in (1, 2))
    first, second = (re.findall(rb"step (\d+)", log) for log in logs)
    assert training["attempts"][0]["outcome"] == "preempted"
    assert int(second[0]) == int(first[-1]) + 1
    assert {"0,1", "hello", "my turn", "all four succeeded"} <= set(output.splitlines())


def test_the_tutorial_for_managers(follow, tmp_path_factory):
    _, client = follow("managers.md")
    shares = {budget["path"]: budget["share"] for budget in client.budgets()}
    assert shares == {"language": 60, "language/training": 70, "language/audio": 60, "vision": 90}
    assert list(tmp_path_factory.getbasetemp().glob("work*/lab/results/report.html"))


def test_the_tutorial_for_administrators(follow):
    output, client = follow("administrators.md")
    (job,) = client.jobs()
    assert "draining" in output and "running" in output.partition("kill -9")[2]
    assert (client.wait(job["id"], 60)["state"], len(job["attempts"])) == ("cancelled", 1)


def test_the_examples_of_scripts_and_jobs(serve):
    server = serve("budgets: {vision: {share: 1}}")
    client, folder = server.client(), server.folder / "work"
    folder.mkdir()
    (folder / "train.sh").write_text(blocks("slurm.md", "bash")[0])
    (folder / "job.yaml").write_text(blocks("jobs.md", "yaml")[0])
    for name in "train.py", "plot.py":
        (folder / name).write_text("print('done')")
    env = server.env | {"PATH": PATH, "HOME": str(folder)}
    # In the table of Slurm's commands, job 7 is waiting.
    held = client.submit(["true"], hold=True)["id"]
    waiting = client.submit(["true"], after=[held])["id"]

    lines = [line for page in ("slurm.md", "jobs.md") for block in blocks(page, "sh") for line in block.splitlines()]
    table = re.findall(r"`(fairgpu [^`]+)`", (DOCS / "slurm.md").read_text())
    lines += [line.replace(" 7", f" {waiting}") for line in table]
    interactive = [line for line in lines if line.startswith(("fairgpu shell", "fairgpu attach"))]
    script = "\n".join(line for line in lines if line not in interactive)
    done = subprocess.run(
        ["bash", "-ex"], input=script, text=True, cwd=folder, env=env, capture_output=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("+ fairgpu ") == len(lines) - len(interactive) > 10
    assert client.job(waiting)["state"] == "cancelled"
    others = [job["id"] for job in client.jobs() if job["id"] not in (held, waiting)]
    assert {client.wait(id, 60)["state"] for id in others} == {"succeeded"}

    assert interactive
    for line in interactive:
        terminal = Terminal(env, folder, *shlex.split(line, comments=True)[1:])
        try:
            terminal.attached()
            assert terminal.run("echo $FAIRGPU_ATTEMPT") == "1"
            terminal.type(DETACH)
            assert terminal.status() == 0
        finally:
            terminal.close()
