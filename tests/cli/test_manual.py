"""Every command in the pages for researchers, run against a real server."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.terminal import DETACH, Terminal

DOCS = Path(__file__).parents[2] / "docs"
FILES = {"train.py": ("guide.md", "python"), "train.sh": ("slurm.md", "bash"), "job.yaml": ("jobs.md", "yaml")}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.S | re.M)


def commands(page):
    """The lines of its shell blocks, then the commands in its text that are more than a name."""
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    inline = re.findall(r"`(fairgpu [^`]+)`", (DOCS / page).read_text()) if page != "jobs.md" else []
    return lines + inline


@pytest.mark.parametrize("pages", [["guide.md"], ["slurm.md", "jobs.md"]], ids=["guide", "slurm"])
def test_every_command(serve, pages):
    server = serve("budgets: {vision: {share: 1}}")
    client, folder = server.client(), server.folder / "work"
    folder.mkdir()
    for name, source in FILES.items():
        (folder / name).write_text(blocks(*source)[0])
    (folder / "plot.py").write_text("print('a plot')")
    env = server.env | {"PATH": f"{Path(sys.executable).parent}:{server.env['PATH']}", "HOME": str(folder)}
    # In the pages, job 7 is waiting and job 8 has run.
    held = client.submit(["true"], hold=True)["id"]
    ids = {"7": client.submit(["true"], after=[held])["id"], "8": client.submit(["echo", "hello"])["id"]}

    lines = [re.sub(r"(?<= )[78]\b", lambda id: str(ids[id[0]]), line) for page in pages for line in commands(page)]
    interactive = [line for line in lines if line.startswith(("fairgpu shell", "fairgpu attach"))]
    script = "\n".join(line for line in lines if line not in interactive)
    done = subprocess.run(
        ["bash", "-ex"], input=script, text=True, cwd=folder, env=env, capture_output=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("+ fairgpu ") == len(lines) - len(interactive) > 10
    assert client.job(ids["7"])["state"] == "cancelled"
    others = [job["id"] for job in client.jobs() if job["id"] not in (held, ids["7"])]
    assert {client.wait(id, 60)["state"] for id in others} == {"succeeded"}

    for line in interactive:
        terminal = Terminal(env, folder, *shlex.split(line, comments=True)[1:])
        try:
            terminal.attached()
            assert terminal.run("echo $FAIRGPU_ATTEMPT") == "1"
            terminal.type(DETACH)
            assert terminal.status() == 0
        finally:
            terminal.close()
