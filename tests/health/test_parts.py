"""Commands, the webhook, the settings and the rules, each alone."""

import json
import random
import sys
import threading
from pathlib import Path

import pytest

from fairgpu.config import load_config, parse_config
from fairgpu.controller.webhooks.sender import Sender
from fairgpu.errors import BadInput, Unavailable
from fairgpu.health.checks import AT_ONCE, Checker
from fairgpu.health.commands import Command, find_programs
from fairgpu.health.repair_rules import Facts, Repair, Result, Step, advance
from fairgpu.health.settings import Check, RepairSettings, Settings
from fairgpu.units import MINUTE
from tests.support.waiting import eventually


def shell(script, folder, timeout=MINUTE):
    return Command(["sh", "-c", script], folder, timeout, "n0", "$(a reason)")


def test_a_command_hears_of_its_node_and_only_the_end_of_its_output_is_kept(tmp_path):
    problem = shell(
        'head -c 5000000 /dev/zero | tr "\\0" x; echo " $FAIRGPU_NODE $FAIRGPU_REASON"; exit 2', tmp_path
    ).run()
    assert problem.startswith("exited with status 2: xxx")
    assert problem.endswith("x n0 $(a reason)")
    assert len(problem) < 500
    assert Command(["./absent"], tmp_path, MINUTE, "n0").run() == "could not start: No such file or directory"


# This is the real watchdog, but its time starts only once the descendant has written its pid.
PATIENT_WATCHDOG = """
import pathlib, runpy, subprocess, time
def wait(process, seconds, wait=subprocess.Popen.wait, pid=pathlib.Path("pid")):
    while process.poll() is None and not (pid.exists() and pid.read_text()):
        time.sleep(0.01)
    return wait(process, seconds)
subprocess.Popen.wait = wait
runpy.run_module("fairgpu.health.watchdog", run_name="__main__")
"""


def test_a_timeout_kills_descendants_that_left_the_session(tmp_path, monkeypatch):
    monkeypatch.setattr("fairgpu.health.commands._WATCHDOG", (sys.executable, "-c", PATIENT_WATCHDOG))
    script = "(setsid sh -c 'echo $$ > pid; exec sleep 60' &); sleep 60"
    assert shell(script, tmp_path, timeout=100).run() == "timed out"
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()


@pytest.mark.parametrize(
    ("left", "problem", "runs"),
    [("", "exited with status 1", True), ("started\n", None, False), ('started\n"timed out"\n', "timed out", False)],
    ids=["never began", "cut short", "ended meanwhile"],
)
def test_a_repair_is_picked_up_where_the_last_server_left_it(tmp_path, left, problem, runs):
    (tmp_path / "record").write_text(left)
    assert shell("touch ran; exit 1", tmp_path).run_once(tmp_path / "record") == problem
    assert (tmp_path / "ran").exists() == runs


def test_checks_are_run_a_few_at_a_time_and_only_by_the_leader(tmp_path):
    asked, go, faults = [], threading.Event(), []

    def must_lead():
        asked.append(None)
        go.wait(30)
        raise Unavailable

    checker = Checker(Settings((Check("x", ("false",)),), folder=tmp_path), faults.append, lambda: None, must_lead)
    checker.watch(map(str, range(100)))
    eventually(lambda: len(asked) >= AT_ONCE)
    assert len(asked) == AT_ONCE
    go.set()
    eventually(lambda: len(asked) == 100)
    checker.close()
    assert faults == []


def test_a_check_may_be_allowed_some_failures(tmp_path):
    check, runs = Check("x", ("sh", "-c", "echo >> runs; false"), every=1, failures=3), []
    checker = Checker(
        Settings((check,), folder=tmp_path), lambda _: runs.append((tmp_path / "runs").read_text()), int, int
    )
    checker.watch(["n0"])
    eventually(lambda: runs)
    checker.close()
    assert runs[0] == "\n" * 3


def test_the_webhook_retries_for_a_while_and_keeps_text_as_text(hook, caplog):
    hook.refusals += [500] * 4
    webhook, done = Sender(hook.url, pauses=(0, 0)), threading.Event()
    webhook.send("first", "given up")
    webhook.send("second", "<!channel> & co", {"node": "n0"}, done.set)
    assert done.wait(30)
    webhook.close()
    assert hook.messages == [{"node": "n0", "event": "second", "text": "&lt;!channel&gt; &amp; co"}]
    assert [record.fields for record in caplog.records] == [{"about": "first", "cause": "it answered with status 500"}]


def test_settings_and_programs_are_found_beside_the_file(tmp_path):
    health = {
        "checks": [{"name": "disk", "command": ["./check", " -v"], "every": "1m"}],
        "repair": {"command": ["true"], "timeout": "1h"},
        "conditions": ["GpuBroken", "Ready = unknown"],
        "xids": {"drain": [94, 79], "ignore": [109]},
    }
    (tmp_path / "fairgpu.yaml").write_text(json.dumps({"health": health}))
    settings = load_config(tmp_path / "fairgpu.yaml").health
    assert settings.checks == (Check("disk", ("./check", " -v")),)
    assert settings.conditions == ("GpuBroken=True", "Ready=Unknown")
    assert (settings.xids.drain & {79, 94, 109, 110}, settings.xids.fatal & {48, 79}) == ({79, 94, 110}, {48})
    with pytest.raises(BadInput, match=f"'./check' cannot be run from {tmp_path}"):
        find_programs(settings)
    (tmp_path / "check").touch(0o700)
    find_programs(settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("checks: [{name: a, command: ./check -v}]", "must be a list such as"),
        ("checks: [{name: a, command: []}]", "begin with the program"),
        ("checks: [{name: a, command: [x], every: 60}]", "needs a unit"),
        ("checks: [{name: a, command: [x]}, {name: a, command: [y]}]", "already a check named 'a'"),
        ("repair: {timeout: 1m}", "'command' is missing"),
        ("webhook: hooks.example.com/secret", "must be a URL that begins with https:// or http://, with no"),
        ("max_out: 120%", "from 0 to 100"),
        ("xids: {fatal: [94], ignore: [94]}", "XID 94 is in two lists"),
        ("repairs: {}", "Did you mean 'repair'"),
    ],
)
def test_bad_settings_are_refused_with_their_line(text, message):
    with pytest.raises(BadInput, match=f"line 2: .*{message}"):
        parse_config(f"health:\n  {text}", "fairgpu.yaml")


def test_whatever_happens_the_rules_hold():
    dice, settings, ends = random.Random(0), RepairSettings(("x",), timeout=5), set()
    for _ in range(500):
        repair, now = Repair(1, "n0", "default", 8, "check", "sick", False, 0), 0
        while repair.ended is None and not repair.told:
            now += dice.randrange(3)
            exists, empty, attended, may_leave, cleared = (dice.random() < p for p in (0.97, 0.6, 0.3, 0.5, 0.1))
            result, absent = dice.choice([None, Result(None), Result("failed")]), dice.choice([None, "down"])
            facts = Facts(now, dice.choice("ab"), exists, empty, attended, may_leave, cleared, 0, absent, result)
            before, repair = repair, advance(repair, facts, settings)
            assert repair.tries <= settings.tries
            assert repair.tries == before.tries or (empty and not attended and not before.is_under_way)
            assert repair.drained == before.drained or (may_leave and not attended)
            assert repair.step is not Step.REPAIRED or (before.step, result, absent) == ("checking", (None,), None)
            assert before.step is not Step.ESCALATED or repair.step in (Step.ESCALATED, Step.REMOVED)
        ends.add(repair.step)
    assert ends == {"cleared", "repaired", "escalated", "removed"}
