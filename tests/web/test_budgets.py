"""The budgets page, as members and managers use it."""

import csv
import re

from playwright.sync_api import expect

from tests.support.browser import follow
from tests.support.waiting import eventually

CONFIG = """
budgets:
  language:
    share: 1
    managers: [ada]
    budgets: {pretraining: {share: 1, members: [bo]}, evaluation: {share: 1, members: [cy]}}
  vision: {share: 1, members: [di]}
policy: {debug_runtime: 0}
"""
HOSTILE = '=1+1;"><img src=x onerror=alert(1)>{{7*7}}'


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_a_member_asks_a_manager_previews_and_approves_and_the_queue_changes(site, visit):
    member = visit("bo", "/budgets", viewport={"width": 375, "height": 700})
    expect(member.locator("#over-time")).to_contain_text("Nothing has run")
    expect(member.get_by_role("link", name=re.compile("Edit|Add a budget"))).to_have_count(0)
    assert member.evaluate("document.documentElement.scrollWidth") <= 375

    # Each holds half of the GPUs, and waits for more. The one that started first has used more.
    bo, cy = site.client_of("bo"), site.client_of("cy")
    for client in (bo, cy):
        job = client.submit(["sleep", "600"], gpus=4)["id"]
        eventually(lambda: client.job(job)["state"] == "running")  # noqa: B023
    site.client().set_budget("language/evaluation", share=2, reason="Launch")
    bo.submit(["true"], name="behind")
    cy.submit(["true"], name="ahead")
    manager = visit("ada", "/queue?show=waiting")
    expect(manager.locator("tbody th a")).to_have_text(["ahead", "behind"])

    member.get_by_role("link", name="Ask for more: language/pretraining").click()
    member.get_by_label("Share", exact=True).fill("8")
    expect(member.locator("output")).to_have_text("40.0%")
    member.get_by_label("Reason").fill(HOSTILE)
    button(member, "Send the request").dblclick()
    expect(member.locator("blockquote")).to_have_text(HOSTILE)
    assert len(bo.requests()) == 1
    expect(button(member, "Withdraw")).to_be_visible()
    expect(button(member, "Approve")).to_have_count(0)

    manager.goto("/budgets")
    expect(manager.locator("#pending")).to_contain_text(HOSTILE)
    manager.get_by_role("link", name="Review").click()
    expect(manager.locator(".effects tr", has_text="pretraining")).to_contain_text("16.7% → 40.0%")
    expect(manager.locator("#preview")).to_contain_text("little history")
    manager.get_by_label("Reason").fill("Worth it")
    button(manager, "Approve").click()
    expect(manager.locator("#grant-1")).to_contain_text("language/pretraining has a share of 8")
    expect(manager.locator("#over-time .legend")).to_contain_text("language")

    manager.goto("/queue?show=waiting")
    expect(manager.locator("tbody th a")).to_have_text(["behind", "ahead"])
    expect(member.locator("h1")).to_contain_text("approved")


def test_an_edit_meets_a_conflict_stays_text_and_is_undone(site, visit):
    site.client().set_budget("language/evaluation", share=5, reason="The share that will be typed again")
    page = visit("ada", "/budgets/edit?budget=language/evaluation")
    page.get_by_label("Purpose").fill(HOSTILE)
    page.get_by_label("Reason").fill(HOSTILE)
    page.get_by_label("Members").fill("cy, ed")
    page.get_by_label("Share", exact=True).fill("5")
    site.client().set_budget("language/evaluation", share=7, add_members=["flo"], reason="Meanwhile")
    button(page, "Apply").click()
    expect(page.locator("form [role=alert]")).to_contain_text(re.compile("nothing was saved.*share . -> 7"))
    expect(page.get_by_label("Members")).to_have_value("cy, flo, ed")
    site.client().set_budget("vision", share=2, reason="In another branch")
    site.client().set_budget("language/evaluation", add_members=["gus"], reason="Meanwhile")
    button(page, "Apply").click()
    row = page.locator("[id='budget-language/evaluation']")
    expect(row).to_contain_text(HOSTILE)
    expect(row.locator("[data-label=Share]")).to_have_text("5")
    expect(page.locator("#history li").first).to_contain_text(HOSTILE)
    members = {budget["path"]: budget["members"] for budget in site.client().budgets()}
    assert members["language/evaluation"] == ["cy", "flo", "gus", "ed"]
    expect(page.locator("main img")).to_have_count(0)

    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert {row["budget"]: row["purpose"] for row in rows}["language/evaluation"] == f"'{HOSTILE}"

    page.wait_for_load_state()
    page.locator("#history li").first.get_by_role("button").click()
    expect(row).not_to_contain_text(HOSTILE)


def test_an_administrator_adds_grants_revokes_and_declines(site, visit):
    page = visit(None, "/budgets/add")
    page.get_by_label("Name").fill("vision")
    page.get_by_label("Share", exact=True).fill("2")
    page.get_by_label("Members").fill("ed, flo")
    page.get_by_label("Reason").fill("A new team")
    button(page, "Add").click()
    expect(page.locator("form [role=alert]")).to_contain_text("already a budget vision")
    page.get_by_label("Name").fill("speech")
    button(page, "Add").click()
    page.get_by_role("link", name="Edit: speech").click()
    follow(page.get_by_role("link", name="Grant for a time"))
    page.get_by_label("Reason").fill("A head start")
    button(page, "Grant").click()
    grant = page.locator("[id^=grant-]", has_text="speech")
    grant.get_by_text("End it early").click()
    page.wait_for_load_state()
    grant.get_by_label("Why end it").fill("Enough")
    page.keyboard.press("Enter")
    expect(grant).to_have_count(0)

    request = site.client_of("flo").request_share("speech", share=9, reason="More")
    page.goto(f"/budgets/requests/{request['id']}")
    page.get_by_label("Reason").fill("Not yet")
    page.keyboard.press("Enter")  # decides nothing
    button(page, "Decline").click()
    expect(page.locator("#arrangements li", has_text="Not yet")).to_contain_text("declined")


def test_forms_open_only_to_those_who_may_use_them(site):
    tokens = {user: site.token(user) for user in ("ada", "bo")} | {"nobody": ""}
    for path, statuses in {
        "/budgets": [200, 200, 401],
        "/budgets.csv": [200, 200, 401],
        "/budgets?budget=none": [404, 404, 401],
        "/budgets/requests/99": [404, 404, 401],
        "/budgets/previews/99": [404, 404, 401],
        "/budgets/add": [403, 403, 401],
        "/budgets/add?budget=language": [200, 403, 401],
        "/budgets/edit?budget=language": [200, 403, 401],
        "/budgets/grant?budget=language": [403, 403, 401],
        "/budgets/grant?budget=language/pretraining": [200, 403, 401],
        "/budgets/request?budget=language": [200, 200, 401],
        "/budgets/request?budget=vision": [403, 403, 401],
        "/budgets/move?budget=language": [403, 403, 401],
        "/budgets/archive?budget=language/pretraining": [200, 403, 401],
        "/budgets/restore?budget=language/pretraining": [403, 403, 401],
    }.items():
        assert [site.http("GET", path, token=token)[0] for token in tokens.values()] == statuses, path


def test_a_large_tree_shows_its_upper_levels_and_can_be_searched(site):
    projects = ", ".join(f"p{n}: {{share: 1}}" for n in range(24))
    teams = "".join(f"  t{n}: {{share: 1, budgets: {{{projects}}}}}\n" for n in range(20))
    site.client().apply_budgets(CONFIG.replace("  vision:", f"{teams}  vision:"), reason="Growth")
    rows = {
        query: site.http("GET", f"/budgets?{query}")[1].count(b'<tr id="budget-')
        for query in ("", "budget=t3", "q=P23", "all=1")
    }
    assert list(rows.values()) == [22, 25, 20, 504]
