"""What a lab sees when an ordinary user first watches its Slurm, which has a past and a queue."""

import csv
from collections import Counter
from contextlib import closing

import pytest

from fairgpu.executors.slurm.idleness import _by_cpu
from fairgpu.reports.users import equal_shares
from tests.support.browser import chromium
from tests.support.exporter import Exporter, page
from tests.support.slurm import SlurmCluster, needs_database
from tests.support.slurm_past import write_past
from tests.support.waiting import eventually

pytestmark = [pytest.mark.xdist_group("slurm-first-look"), needs_database]


@pytest.fixture(scope="module")
def slurm():
    with closing(SlurmCluster()) as slurm:
        slurm.past, slurm.home = write_past(slurm, days=10), "/home/bo/state"
        with slurm.entered():
            exporter = Exporter()
        readings = page({"busy": 0.9}, {"busy": 0})
        exporter.reply = lambda asked: asked.send(readings) if asked.path == "/node1" else asked.send(b"", 404)
        slurm.busy = slurm.sbatch("ada", "-w node1 --gres=gpu:1")
        eventually(lambda: slurm.field(slurm.busy, "State") == "RUNNING")
        slurm.idle = slurm.sbatch("bo", "-w node1 --gres=gpu:1 --array=3 -J sweep") + "_3"
        slurm.out("cy", "salloc --no-shell -w node2 --gres=gpu:1 -J dev")
        slurm.sbatch("ada", "-N2 --gres=gpu:4")
        settings = f"telemetry: {{dcgm_exporter: '{exporter.url}', every: 300ms, idle_after: 1s, stop_idle_after: 1s}}"
        slurm.path("/home/bo/config").write_text(settings)
        with closing(exporter):
            slurm.serve("--config config --port 8080", user="bo")
            eventually(lambda: "history is loaded" in slurm.log, timeout=60)
            yield slurm


def test_each_user_has_what_sacct_says_and_their_part_of_what_was_owed(slurm):
    assert "only watches partition h100" in slurm.log
    report, hours = slurm.json("bo", "report --by user --until 30m"), Counter()
    for _, user, gpus, start, end, _ in slurm.past:
        hours[user] += gpus * (end - start) / 3600
    users = report["users"]
    assert {user: each["received"] for user, each in users.items()} == pytest.approx(hours, abs=0.01)
    assert users["ada"]["owed"] + users["cy"]["owed"] == pytest.approx(report["budgets"]["vision"]["owed"])
    assert report["budgets"].keys() == {"vision", "language"} and "root" not in slurm.out("bo", "fairgpu budget list")
    rows = csv.DictReader(slurm.out("bo", "fairgpu report --by user --budget language --csv").splitlines())
    assert [(row["user"], row["budget"]) for row in rows] == [("bo", "language")]
    assert dict(equal_shares(9, [10, 0, 1, 5])) == {0: 4, 2: 1, 3: 4}


def test_idle_holders_are_found_by_readings_and_hints_and_are_left_alone(slurm):
    def holders():
        found = slurm.json("bo", "idle --since 20d")["holders"]
        return any(each["label"] == slurm.idle and each["measured"] for each in found) and found

    found = eventually(holders, timeout=30)
    assert {(each["name"], each["measured"]) for each in found if each["running"]} == {("sweep", True), ("dev", False)}
    notebooks = {id for id, *_, is_idle in slurm.past if is_idle}
    assert {each["id"] for each in found if not each["running"]} == notebooks != set()
    assert slurm.field(slurm.idle, "State") == "RUNNING"

    steps = [[{"TRESUsageInTot": usage, "TotalCPU": "00:01.5"}] for usage in ("cpu=00:00:03", "cpu=1-00:00:00", "")]
    assert [bool(_by_cpu(each, 3600)) for each in steps] == [True, False, False]


def test_output_that_is_not_followed_is_not_shown_as_empty(slurm):
    done = slurm.run("bo", f"fairgpu logs {slurm.idle}")
    assert done.returncode == 1 and f"`scontrol show job {slurm.idle}` names the file" in done.stderr


def test_only_root_submits_for_another_user(slurm):
    script = "from fairgpu.executors.slurm.submitting.as_user import account; print(account('bo')[0]); account('ada')"
    done = slurm.run("bo", f'python -c "{script}"')
    assert done.stdout == "bo\n" and "cannot submit a job as ada" in done.stderr


def test_the_what_if_sets_the_real_past_beside_replays(slurm):
    result = slurm.json("bo", "what-if")
    real, model, ours, saving = result["schedules"]
    received = sum(team["received"] for team in real["teams"].values())
    assert received == pytest.approx(
        sum(gpus * (end - start) / 3600 for _, _, gpus, start, end, _ in slurm.past), abs=1
    )
    assert (result["unsaving"], real["preemptions"], model["preemptions"], saving["lost_gpu_hours"]) == (1, 0, 0, 0)
    assert ours["wait"]["all"]["p90"] < real["wait"]["all"]["p90"]


def test_the_dashboard_offers_nothing_that_watching_cannot_do(slurm):
    from playwright.sync_api import expect

    assert "only watches node1" in slurm.run("bo", "fairgpu node drain node1").stderr
    with slurm.entered(), chromium() as browser:
        tab = browser.new_page(base_url="http://127.0.0.1:8080")
        tab.goto(slurm.json("bo", "open")["url"])
        expect(tab.locator("#standing")).to_contain_text("only watches partition h100")
        expect(tab.locator("main > .heading")).to_contain_text("1 waiting")
        tab.locator("#idle").get_by_role("link", name="sweep").click()
        expect(tab.locator("main")).to_contain_text(f"scancel {slurm.idle}")
        expect(tab.locator("main")).not_to_contain_text("Minimum runtime")
        expect(tab.locator("main button:not(.log-view button), main [data-api]")).to_have_count(0)
        tab.goto("/budgets?budget=vision")
        expect(tab.locator("#users tbody th")).to_have_count(2)
        tab.get_by_role("navigation", name="Pages").get_by_role("link", name="What if").click()
        expect(tab.locator("#summary")).to_contain_text("not known to save", timeout=60_000)
