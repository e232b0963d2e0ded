import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from fairgpu.cli.commands.demo import suggest_commands
from tests.support.waiting import eventually


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def demo(request, background, scratch):
    """The demo must ignore the user's own server, so these settings lead nowhere."""
    own = {"FAIRGPU_URL": "not a URL", "FAIRGPU_HOME": str(scratch / "own")}
    demo = background(os.environ | own | {"TMPDIR": str(scratch)}, "demo", *getattr(request, "param", []))
    yield demo
    demo.process.terminate()
    demo.process.wait(90)


def processes(scratch):
    """The command lines, by process id, of the processes that name the demo's folder."""
    found = {}
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if bytes(scratch) in (line := file.read_bytes()):
                found[int(file.parent.name)] = line
    return found


def assert_clean(scratch):
    eventually(lambda: not processes(scratch))
    assert list(scratch.iterdir()) == []


def signed_in(link):
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
    browser.open(link).close()

    def get(path):
        with browser.open(urljoin(link, path)) as response:
            return json.load(response)

    return get


@pytest.mark.parametrize("demo", [["--keep"]], indirect=True)
def test_the_demo_plays_every_scene_and_keeps_its_dashboard_open_until_ctrl_c(demo, scratch):
    eventually(lambda: "Ctrl-C stops" in demo.out or demo.process.poll() is not None, timeout=180)
    for link in re.findall(r"http://127\.0\.0\.1:\S+", demo.out):
        get = signed_in(link)
    assert [request["user"] for request in get("/v1/requests")] == ["bo"]
    eventually(lambda: {"running", "queued"} <= {job["state"] for job in get("/v1/jobs")})
    demo.process.send_signal(signal.SIGINT)
    assert (demo.status(), demo.err) == (0, "")
    assert "/sign-in?code=" in demo.out.partition("1. A squatter")[0]
    assert re.findall(r"^(\d)\. ", demo.out, re.MULTILINE) == ["1", "2", "3", "4"]
    assert re.search(r"saved step (\d+).*resuming from step \1\b", demo.out, re.DOTALL)
    for got, share in re.findall(r"(\d+)%  share (\d+)%", demo.out)[-3:]:
        assert abs(int(got) - int(share)) <= 2
    assert "\x1b" not in demo.out
    assert "fairgpu serve" in demo.out
    assert_clean(scratch)


def test_an_interrupted_demo_cleans_up(demo, scratch):
    eventually(lambda: "It waits" in demo.out, timeout=60)
    assert processes(scratch)
    demo.process.send_signal(signal.SIGINT)
    assert demo.status() == 130
    assert_clean(scratch)


def test_the_demo_fails_loudly_if_its_server_dies(demo, scratch):
    eventually(lambda: "It waits" in demo.out, timeout=60)
    (server,) = [pid for pid, line in processes(scratch).items() if b"\0serve\0" in line]
    os.kill(server, signal.SIGKILL)
    assert demo.status() == 1
    assert "the demo failed" in demo.err
    assert_clean(scratch)


def test_the_suggested_commands_work_after_make_demo(monkeypatch, capsys, tmp_path):
    program = tmp_path / "my clone" / "fairgpu"
    program.parent.mkdir()
    program.touch(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["my clone/fairgpu", "demo"])
    monkeypatch.setenv("PATH", str(tmp_path))
    suggest_commands(keep=False)
    first = capsys.readouterr().out.splitlines()[0]
    assert subprocess.getoutput(f"{first}; cd /; command -v fairgpu") == str(program)

    monkeypatch.setenv("PATH", str(program.parent))
    suggest_commands(keep=False)
    assert "PATH" not in capsys.readouterr().out
