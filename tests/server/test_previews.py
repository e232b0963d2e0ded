"""Previews on a real server, and the processes behind them."""

import asyncio
import json
import os
import re
from contextlib import closing, suppress
from pathlib import Path

import pytest

from fairgpu import BadInput, NotFound, Unavailable
from fairgpu.api.routes.previews import Previews
from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.core.policy import Policy
from fairgpu.sim.scenario import Scenario, SimJob, SimNode
from fairgpu.sim.what_if import Question
from fairgpu.units import HOUR, LONGEST
from tests.support.processes import children
from tests.support.server import Server

CONFIG = "budgets: {a: {share: 1}, b: {share: 1}}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("previews"), CONFIG)) as server:
        yield server.start()


def test_the_command_previews_a_share_a_file_and_a_request_and_changes_nothing(server):
    client = server.client()
    client.wait(client.submit(["true"], budget="a")["id"], timeout=60)
    before = client.budget_history()
    text = server.cli("budget", "preview", "b", "--share", "3").stdout
    assert re.search(r"^b +50.0% -> 75.0%", text, re.MULTILINE)
    assert "little history, only 1 job" in text

    (server.folder / "new.yaml").write_text(CONFIG.replace("b: {share: 1}", "b: {share: 3}"), "utf-16")
    request = client.request_share("b", share=3, duration="1d", reason="A deadline")
    for change in (["--file", "new.yaml"], ["--request", request["id"]]):
        result = json.loads(server.cli("budget", "preview", *change, "--json").stdout)["result"]
        assert [effect["after"]["claim"] for effect in result["budgets"]] == [0.25, 0.75]
    assert client.budget_history() == before
    assert server.cli("budget", "preview", "b").returncode == 2


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({}, BadInput, "give one change"),
        ({"path": "a", "share": 1, "request": 1}, BadInput, "give one change"),
        ({"request": 1, "pool": "default"}, BadInput, "needs a path"),
        ({"path": "a", "share": 1, "since": "1000d"}, BadInput, "at most 90d"),
        ({"text": "policy: {}"}, BadInput, "no `budgets:`"),
        ({"path": "a", "share": 1, "pool": "defualt"}, BadInput, "no pool 'defualt'"),
        ({"request": 99}, NotFound, "no request 99"),
    ],
)
def test_a_bad_change_is_refused_at_once(server, change, error, words):
    with pytest.raises(error, match=words):
        server.client().start_preview(**change)


def endless():
    """Two rivals that swap for ten years."""
    tree = BudgetTree([Budget("a", 1), Budget("b", 1)])
    jobs = [
        SimJob(id=b, submit=0, budget=b, user=b, pool="p", nodes=1, gpus=1, duration=LONGEST, min_runtime=HOUR, tag="")
        for b in "ab"
    ]
    return Question(Scenario("", (SimNode("n", "p", 1),), tree, Policy(), tuple(jobs), (), LONGEST), tree, LONGEST)


def replays():
    found = []
    for pid in children(os.getpid()):
        with suppress(FileNotFoundError, ProcessLookupError):
            if b"what_if" in Path(f"/proc/{pid}/cmdline").read_bytes():
                found.append(pid)
    return found


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


def test_runs_are_rationed_have_low_priority_and_end_with_the_server():
    async def story():
        previews = Previews()
        try:
            first, _, third = (previews.start(user, [], endless) for user in ("ada", "bo", "ada"))
            assert (first["state"], third["state"]) == ("failed", "running")
            with pytest.raises(Unavailable, match="limit"):
                previews.start("cy", [], endless)
            await until(lambda: [os.getpriority(os.PRIO_PROCESS, pid) for pid in replays()] == [19, 19])
        finally:
            await previews.close()
        assert not replays()

    asyncio.run(story())


def test_a_run_that_takes_too_long_is_ended():
    async def story():
        run = Previews(time_limit=0.3).start("ada", [], endless)
        await until(lambda: run["state"] != "running")
        assert "limit of 0.3 seconds" in run["error"]
        assert not replays()

    asyncio.run(story())
