"""Finding jobs in the browser, the API and the command line."""

import csv
import json
from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from tests.support.browser import follow

FORMULA = '=HYPERLINK("x") 50%, Été'


@pytest.fixture(scope="module", autouse=True)
def past(site):
    """Job 1 fails last, after array 2, array 12 and 55 other jobs have ended. Two arrays are left waiting."""
    client, bo = site.client(), site.client_of("bo")
    client.submit(["false"], name=FORMULA, budget="vision", hold=True)
    client.submit(["sh", "-c", "test $FAIRGPU_ARRAY_INDEX != 2"], name="sweep", budget="vision", array="0-2")
    client.wait(2, timeout=60)
    client.submit(["true"], name="later", budget="vision", array="0-4", hold=True)
    client.cancel(client.submit(["true"], name="big", budget="vision", array="0-299", hold=True)["id"])
    for number in range(55):
        bo.cancel(bo.submit(["true"], name=f"try-{number}", hold=True)["id"])
    client.submit(["true"], name="afterwards", budget="vision", array="0-1", after=[6])
    client.release(1)
    client.wait(1, timeout=60)


def test_the_browser_searches_all_history(visit):
    page = visit()
    page.get_by_role("link", name="7 waiting").click()
    names = page.locator("tbody th a")
    expect(page.get_by_role("link", name="Waiting 7")).to_be_visible()
    expect(names).to_have_text(["later", "afterwards"])

    page.get_by_role("link", name="Ended").click()
    expect(names).to_have_text([FORMULA, *(f"try-{number}" for number in range(54, 5, -1))])
    follow(page.get_by_role("link", name="Next"))
    expect(names).to_have_text([*(f"try-{number}" for number in range(5, -1, -1)), "big", "sweep"])

    page.get_by_label("User").select_option("bo")
    expect(names.first).to_have_text("try-54")
    page.go_back()
    expect(page.get_by_label("User")).to_have_value("")
    page.get_by_role("combobox", name="State").select_option("failed")
    expect(names).to_have_text([FORMULA, "sweep"])
    page.get_by_role("searchbox").fill("% éTÉ")
    page.get_by_role("searchbox").press("Enter")
    expect(names).to_have_text([FORMULA])
    page.locator("[name=until]").fill(str(date.today() - timedelta(3)))
    page.get_by_role("button", name="Search").click()
    expect(page.get_by_role("main")).to_contain_text("No job matches")

    page.goto("/queue?show=ended&search=2_")
    expect(names).to_have_text(["sweep"] * 3)
    page.goto("/jobs/2")
    expect(names).to_have_text(["2_2", "2_0", "2_1"])
    page.get_by_role("link", name="Failed 1").click()
    expect(names).to_have_text(["2_2"])
    page.goto("/jobs/12")
    page.get_by_role("link", name="Next").click()
    expect(names.first).to_have_text("12_50")


def test_the_command_and_the_api_search_all_history(site, monkeypatch):
    table = site.cli("queue", "--all", "--state", "failed", "--since", "1h")
    assert [line.split()[0] for line in table.stdout.splitlines()] == ["ID", "1", "2_[0-2]"]
    assert "2 succeeded, 1 failed" in table.stdout and not table.stderr
    cut = site.cli("queue", "--name", "BIG", "--json")
    assert len(json.loads(cut.stdout)) == 100 and "--limit" in cut.stderr
    rows = list(csv.DictReader(site.cli("queue", "--all", "--csv").stdout.splitlines()))
    assert len(rows) == 366
    assert [(row["name"], row["exit_code"]) for row in rows if row["id"] == "1"] == [(f"'{FORMULA}", "1")]

    monkeypatch.setattr("fairgpu.client.transport.PAGE", 70)
    assert [job["name"] for job in site.client().history()] == [row["name"].lstrip("'") for row in rows]
    assert len(list(site.client().history(limit=71))) == 71
    for query in ("cursor=1", "since=soon", "state=gone", "name=%00", "live=true&name=a", "since=1&until=2"):
        assert site.http("GET", f"/v1/jobs?{query}")[0] in (400, 422), query
