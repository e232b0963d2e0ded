"""A team whose work was thrown away does not read as well served, wherever delivery is shown."""

import csv
import re

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import eventually

CONFIG = """
budgets:
  lab: {share: 1, budgets: {careless: {share: 1}}}
  other: {share: 1}
policy: {debug_runtime: 0}
"""


@pytest.fixture(scope="module")
def report(site):
    """A drain stops a funded job and a spare one, and neither has saved."""
    client = site.client()
    jobs = [
        client.submit(["sleep", "600"], budget="lab/careless", gpus=gpus, min_runtime=seconds, requeue=False)
        for gpus, seconds in ((4, 1), (2, 0))
    ]
    eventually(lambda: client.report()["budgets"]["lab"]["spare"] * 3600 > 6, timeout=60)
    eventually(lambda: {client.job(job["id"])["state"] for job in jobs} == {"running"})
    client.drain(client.nodes()[0]["name"])
    assert [client.wait(job["id"], timeout=60)["state"] for job in jobs] == ["preempted", "preempted"]
    return client.report()


def test_the_report_tells_funded_from_spare_and_sums_up_the_tree(site, report):
    team, parent, other = (report["budgets"][path] for path in ("lab/careless", "lab", "other"))
    assert 0 < team["lost_funded"] == parent["lost_funded"] <= team["received"]
    assert 0 < team["lost_spare"] == parent["lost_spare"] <= team["spare"]
    assert other["lost_funded"] == other["lost_spare"] == report["goodput"] == 0
    assert report["lost"] * report["available_gpu_hours"] == pytest.approx(team["lost_funded"] + team["lost_spare"])

    table = site.cli("report", "--by", "day").stdout
    assert re.search(r"^Delivered .*; but \d+% of the time received was lost", table, re.MULTILINE)
    assert re.search(r"^lab/careless .*; \d+% lost$", table, re.MULTILINE)
    assert re.search(r"^other .* it asked for none$", table, re.MULTILINE)
    header, whole, lab, *_ = csv.reader(site.cli("report", "--csv").stdout.splitlines())
    assert header[-3:] == ["lost", "lost_funded", "lost_spare"]
    assert [float(whole[-3]), *map(float, lab[-2:])] == pytest.approx(
        [report["lost"], team["lost_funded"], team["lost_spare"]], rel=1e-3
    )


def test_the_metrics_agree_with_the_report_and_start_at_zero(site, report):
    families = text_string_to_metric_families(site.http("GET", "/metrics", token="")[1].decode())
    samples = next(family.samples for family in families if family.name == "fairgpu_lost_gpu_seconds")
    assert {(s.labels["budget"], s.labels["funding"]): s.value / 3600 for s in samples} == pytest.approx(
        {
            (path, funding): budget[f"lost_{funding}"]
            for path, budget in report["budgets"].items()
            for funding in ("funded", "spare")
            if budget["leaf"]
        }
    )


def test_an_export_keeps_what_is_known_of_saving(site, report):
    rows = list(csv.DictReader(site.client().export()["files"]["jobs.csv"].splitlines()))
    assert [row["saves"] for row in rows] == ["never", "never"]
    assert 4 * float(rows[0]["duration"]) / 3600 >= report["budgets"]["lab"]["lost_funded"]


def test_both_pages_mark_the_loss(visit, report):
    page = visit("bo")
    loss = re.compile(r"^0\.\d+ \([\d.]+%\)\s*\+0\.\d+ spare$")
    expect(page.locator("#teams tr", has_text="lab").locator(".short[data-label=Lost]")).to_have_text(loss)
    expect(page.locator(".figures > div", has_text="Lost work").locator(".figure")).to_have_text(re.compile(r"^[1-9]"))
    page.goto("/budgets")
    expect(page.locator("[id='budget-lab/careless'] .short[data-label=Lost]")).to_have_text(loss)
    expect(page.locator("#budget-other [data-label=Lost]:not(.short)")).to_have_text("0")
