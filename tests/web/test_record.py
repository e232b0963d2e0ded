"""What a manager reads afterwards: who did what and why, and hours that add up however the tree has changed."""

import csv
import json
from datetime import datetime

import pytest
from playwright.sync_api import expect

from fairgpu.web import pages
from tests.support.browser import follow

CONFIG = """
budgets:
  lab:
    share: 1
    budgets: {old: {share: 1}, kept: {share: 1}, split: {share: 1}}
  closed: {share: 0, budgets: {guests: {share: 1}}}
  other: {share: 1}
policy: {debug_runtime: 0}
"""


def run(site, *jobs):
    ids = [site.client_of(user).submit(["sleep", "0.2"], budget=budget)["id"] for user, budget in jobs]
    assert {site.client().wait(id, timeout=60)["state"] for id in ids} == {"succeeded"}


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    return list(csv.DictReader(started.value.path().read_text("utf-8-sig").splitlines()))


def hours(rows):
    return pytest.approx(sum(float(row["received"]) + float(row["spare"]) for row in rows))


def test_hours_add_up_after_archiving_renaming_and_dividing_and_downloads_are_fresh(site, visit):
    client = site.client()
    run(site, ("bo", "lab/old"), ("bo", "lab/kept"), ("cy", "lab/kept"), ("cy", "lab/split"), ("di", "closed/guests"))
    page = visit(path="/budgets")
    for path in ("lab/old", "closed"):
        client.archive_budget(path, reason="Over")
    client.move_budget("lab/kept", "lab/named", reason="A better name")
    client.set_budget("lab/split/new", share=1, reason="Divided")
    page.goto("/budgets?budget=lab")
    expect(page.locator("[id='budget-lab/old']")).to_contain_text("archived")
    expect(page.locator("[id='budget-lab/kept']")).to_have_count(0)
    expect(page.locator("#tree")).to_contain_text("Jobs of split itself")
    expect(page.locator("#users tbody tr")).to_have_count(4)

    run(site, ("ed", "lab/split/new"))  # The page's figures are older than this.
    budgets, users = download(page, "Download CSV"), download(page, "Hours by user")
    report = client.report(by="user", budget="lab")
    assert report["held_gpu_hours"] == hours(budgets[:1]) == report["budgets"]["lab"]["received"]
    assert report["held_gpu_hours"] == hours(row for row in budgets if row["leaf"] == "true")
    assert report["held_gpu_hours"] == hours(row for row in report["budgets"].values() if row["leaf"])
    printed = list(csv.DictReader(site.cli("report", "--by", "user", "--budget", "lab", "--csv").stdout.splitlines()))
    for table in (users, printed):
        assert report["held_gpu_hours"] == hours(table)
        assert sorted(f"{row['user']} {row['budget']}" for row in table) == [
            *("bo lab/named", "bo lab/old", "cy lab/named", "cy lab/split", "ed lab/split/new")
        ]
    for row in (*budgets, *users):
        assert datetime.fromisoformat(row["since"]) < datetime.fromisoformat(row["until"])
        assert all(cell for column, cell in row.items() if column not in ("purpose", "delivered"))

    page.goto("/?period=30d")
    expect(page.locator("#teams")).to_contain_text("archived")  # The overview may be some seconds old at first.
    page.locator("#teams").get_by_role("link", name="closed").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("closed archived")
    expect(page.locator("#users tbody th")).to_have_text("di")
    assert client.report()["budgets"]["closed"]["spare"] == hours(download(page, "Hours by user"))
    follow(page.get_by_role("link", name="Its jobs"))
    page.get_by_role("combobox", name="Budget").select_option("lab/old")
    expect(page.locator("tbody tr")).to_contain_text(["lab/old"])
    page.goto("/queue?show=ended&search=GUESTS")
    expect(page.locator("tbody tr")).to_contain_text(["closed/guests"])


def test_an_approval_keeps_the_request_in_history(site, visit):
    request = site.client_of("bo").request_share("other", share=3, duration="1h", reason="Rebuttal")
    site.client().approve_request(request["id"], reason="Worth it")
    page = visit("cy", "/budgets")
    for place in ("#history li >> nth=0", "#grant-1", "#request-1"):
        for words in ("bo", "Rebuttal", "Worth it"):
            expect(page.locator(place)).to_contain_text(words)
    assert site.client().requests()[0]["answer"] == "Worth it"


def test_what_an_administrator_does_by_hand_is_on_record(site, visit):
    client, (bo, cy) = site.client(), map(site.client_of, ("bo", "cy"))
    node, admin = client.nodes()[0]["name"], client.info()["user"]
    page = visit(path="/nodes")
    for button, why in ("Drain", "New <b>driver</b>"), ("Resume", "It works"):
        page.get_by_placeholder("Why?").fill(why)
        page.get_by_role("button", name=button, exact=True).click()
        expect(page.locator("#history tr").first).to_contain_text(why)
    client.cancel_maintenance(client.add_maintenance([node], delay="9d", duration="1h", reason="Wiring")["id"])
    theirs, own = (bo.submit(["sleep", "600"], budget="other")["id"] for _ in range(2))
    bo.cancel(own)
    client.cancel(theirs)

    history = json.loads(site.cli("node", "history", node, "--json").stdout)
    assert [(each["user"], each["summary"], each["reason"]) for each in history] == [
        (admin, f"drained {node}", "New <b>driver</b>"),
        (admin, f"resumed {node}", "It works"),
        (admin, f"planned maintenance window 1 for {node}", "Wiring"),
        (admin, f"cancelled maintenance window 1 for {node}", ""),
    ]
    assert [each["summary"] for each in cy.audit() if "bo's" in each["summary"]] == [f"cancelled bo's job {theirs}"]
    printed = " ".join(site.cli("audit").stdout.split())
    assert f"{admin} resumed {node}: It works" in printed and f"{admin} created bo's token" in printed


@pytest.mark.parametrize(("delivered", "shown"), [(0.96, "96.0%"), (0.979, "97.9%"), (0.98, None), (None, None)])
def test_pages_flag_the_same_shortfalls_as_the_report(delivered, shown):
    cell = pages._templates.get_template("parts.html").module.delivered_cell(delivered)
    assert f'short" data-label="Delivered">{shown}<' in cell if shown else "short" not in cell
