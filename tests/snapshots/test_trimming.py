"""What a job leaves untouched of its snapshot takes no room once it has ended."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.server import FAIRGPU, Server
from tests.support.waiting import eventually

FILES = ("edited", "deleted", "linked", "mode", "rewritten", "plain", "a/same", "b/same", "deep/er/plain")
UNTOUCHED = {"plain", "deep/er/plain"}
FIRST = """
echo $FAIRGPU_ARRAY_INDEX | tee -a edited >new; rm deleted; ln -s linked link; chmod +x mode; echo rewritten >rewritten
rm -r a; mv b a; exit 1
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("trimming"))) as server:
        yield server.start()


@pytest.fixture
def code(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{name}\n")
    return tmp_path


def files(job):
    return {str(path.relative_to(job["folder"])) for path in Path(job["folder"]).rglob("*") if path.is_file()}


def settle(server):
    eventually(lambda: not any(server.home.glob("snapshots/untrimmed/*")), 90)


def test_what_each_task_changed_stays_and_the_rest_returns_for_a_resubmitted_one(server, code):
    client = server.client()
    script = f"if [ ! -e new ]; then {FIRST} fi; cat edited plain deep/er/plain a/same; test ! -e deleted -a -x mode"
    array = client.wait(client.submit(["sh", "-c", script], snapshot=True, cwd=code, array="0-2")["id"], 90)
    settle(server)
    changed = {"edited", "new", "link", "linked", "mode", "rewritten", "a/same"}
    assert [files(task) for task in client.tasks(array["id"])] == [changed | UNTOUCHED, changed, changed]
    for archive in server.home.glob(f"snapshots/{'?' * 32}/*"):
        archive.unlink()
    again = client.wait(client.resubmit(array["id"])["id"], 90)
    assert again["state"] == "succeeded"
    for index, task in enumerate(client.tasks(again["id"])):
        assert b"".join(client.logs(task["id"])).decode() == f"edited\n{index}\nplain\ndeep/er/plain\nb/same\n"
    settle(server)
    assert "plain" not in files(client.tasks(array["id"])[1])


def test_a_copy_stays_whole_for_a_lone_job_and_for_one_that_depends_on_it_or_runs_in_it(server, code):
    client, home = server.client(), {"FAIRGPU_HOME": str(server.home)}

    def submit(*command, **options):
        return client.submit(command, snapshot=True, cwd=code, array="0-1", **options)["id"]

    lone = client.wait(client.submit(["true"], snapshot=True, cwd=code)["id"], 90)
    client.wait(parent := submit(*FAIRGPU, "submit", "--hold", "cat", "plain", env=home), 90)
    client.submit(["true"], after=[stage := submit("true", hold=True)], hold=True)
    client.wait(client.release(stage)["id"], 90)
    client.wait(last := submit("true"), 90)
    eventually(lambda: not os.listdir(client.job(f"{last}_1")["folder"]), 90)  # noqa: PTH208
    assert files(lone) == files(client.job(f"{parent}_1")) == files(client.job(f"{stage}_1")) == set(FILES)
