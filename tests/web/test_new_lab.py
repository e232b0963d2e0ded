"""An administrator sets up a new lab's budgets in the browser alone."""

from playwright.sync_api import expect

from tests.support.browser import follow

CONFIG = None


def save(page, name):
    page.get_by_label("Reason").fill("Setting up")
    page.get_by_role("button", name=name, exact=True).dblclick()
    expect(page.locator("#tree")).to_be_visible()


def test_from_the_default_budget_to_a_tree_with_limits_and_grants(site, visit):
    client, page = site.client(), visit(None, "/budgets/add")
    page.get_by_label("Name").fill("vision")
    page.get_by_label("Share", exact=True).fill("3")
    page.get_by_label("Max GPUs").fill("6")
    page.get_by_label("Preempt after").fill("5")
    expect(page.locator("output")).to_have_text("75.0%")
    save(page, "Add")
    expect(page.locator("#outcome")).to_contain_text("'default', still claims 25.0%")
    page.get_by_role("link", name="Archive it").click()
    expect(page.locator("#outlook")).to_contain_text("vision 75% → 100%")
    save(page, "Archive")
    expect(page.locator("#stray, #budget-default a[href*=edit]")).to_have_count(0)
    assert [(b["path"], b["limits"]) for b in client.budgets()] == [("vision", {"max_gpus": 6, "preempt_after": 300})]

    follow(page.get_by_role("link", name="Restore: default"))
    save(page, "Restore")
    client.set_budget("speech", share=1, reason="New")
    follow(page.get_by_role("link", name="give it a team's name"))
    page.get_by_label("Name").fill("video")
    page.get_by_label("Inside").select_option("vision")
    save(page, "Apply")
    expect(page.locator("[id='budget-vision/video']")).to_be_visible()

    # The reply to a grant is lost, and it is sent again after someone else's.
    def lose_reply(route):
        if route.request.post_data_json.get("dry_run"):
            return route.continue_()
        route.fetch()
        return route.abort()

    page.goto("/budgets/grant?budget=vision")
    page.route("**/v1/grants", lose_reply)
    page.get_by_label("Reason").fill("Deadline")
    page.keyboard.press("Enter")
    expect(page.locator("form [role=alert]")).to_contain_text("cannot be reached")
    page.unroute("**/v1/grants")
    client.grant("vision", share=9, duration="1d", reason="Launch")
    page.get_by_role("button", name="Grant", exact=True).click()
    expect(page.locator("[id^=grant-] .badge")).to_have_text(["overridden", "in force"])
    expect(page.locator("#grant-2")).to_contain_text("90.0% of all GPUs")

    page.goto("/budgets/edit?budget=vision")
    page.get_by_label("Share", exact=True).fill("1")
    page.get_by_label("Max GPUs").fill("")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator(".effects tr", has_text="speech")).to_contain_text("25.0% → 50.0%")
    expect(page.locator("#preview")).to_contain_text("Grant 2 sets the share in force")
    save(page, "Apply")
    expect(page.locator("#outcome")).to_contain_text("only when its grants are over")
    assert [b["limits"] for b in client.budgets() if b["path"] == "vision"] == [{"preempt_after": 300}]

    # What is typed outlasts a move by someone else, and no retry creates a budget under the old name.
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto("/budgets/edit?budget=speech")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.get_by_label("Share", exact=True).fill("4")
    page.get_by_label("Reason").fill("More")
    client.move_budget("speech", "audio", reason="Wider")
    for _ in range(2):
        page.get_by_role("button", name="Apply").click()
        expect(page.locator("form [role=alert]:visible")).to_contain_text("move speech to audio")
    expect(page.get_by_label("Share", exact=True)).to_have_value("4")
    assert "speech" not in [budget["path"] for budget in client.budgets()]
