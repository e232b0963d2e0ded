"""A manager gives a budget another share in one pool, in the browser."""

import re
import sys

from playwright.sync_api import expect

CONFIG = """
budgets:
  lab:
    share: 1
    managers: [ada]
    budgets: {speech: {share: {default: 1, sold: 5}}, video: {share: 1}}
  other: {share: 1}
"""
# The machine's 8 GPUs are in the pool l4, and a second node has 24 in the pool h100.
TWO_POOLS = """
import dataclasses, runpy
from fairgpu.executors.base import NodeSeen
from fairgpu.server import sites

class Executor(sites.LocalExecutor):
    def open(self, report):
        super().open(report)
        report(NodeSeen("other", "h100", tuple(f"GPU-{n}" for n in range(24)), 16, 64 << 30))

managing = sites.managing
sites.managing = lambda *arguments: dataclasses.replace(managing(*arguments), pool="l4")
sites.LocalExecutor = Executor
runpy.run_module("fairgpu", run_name="__main__")
"""
PROGRAM = [sys.executable, "-c", TWO_POOLS]


def test_a_share_for_one_pool_is_previewed_meets_a_conflict_and_is_removed(site, visit):
    client, page = site.client(), visit("ada", "/budgets/edit?budget=lab/speech")

    def shares():
        (speech,) = (budget for budget in client.budgets() if budget["path"] == "lab/speech")
        return {"usual": speech["share"]} | {use["pool"]: use["share"] for use in speech["pools"]}

    def apply():
        page.get_by_label("Reason").fill("A large model")
        page.get_by_role("button", name="Apply").click()

    h100, l4, sold = (page.get_by_label(pool, exact=True) for pool in ("h100", "l4", "sold"))
    h100.fill("3")
    sold.fill("")
    # First comes the whole claim, and then each pool's, as a part of that pool and of all GPUs.
    expect(page.locator("output")).to_have_text(["34.4%", "37.5%", "28.1%", "25.0%", "6.3%"])
    expect(page.locator("#outlook")).to_contain_text("lab/speech 25% → 37.5% in pool h100")
    expect(page.locator("#outlook")).to_contain_text("share in h100 none → 3; share in sold 5 → none")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator(".effects tr", has_text="speech")).to_contain_text("25.0% → 34.4%")

    client.set_budget("lab/speech", share=2, pool="h100", reason="Meanwhile")
    apply()
    expect(page.locator("form [role=alert]")).to_contain_text(re.compile("nothing was saved.*share in h100 none -> 2"))
    expect(h100).to_have_value("3")
    client.set_budget("lab/speech", share=4, pool="l4", reason="Another pool is no conflict")
    apply()
    expect(page.locator("#history li").first).to_contain_text("A large model")
    assert shares() == {"usual": 1, "h100": 3, "l4": 4}

    page.set_viewport_size({"width": 375, "height": 700})
    page.goto("/budgets/edit?budget=lab/speech")
    expect(l4).to_have_value("4")
    expect(sold).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    h100.fill("")
    page.get_by_label("Share", exact=True).fill("0")
    expect(page.locator("output").first).to_have_text("10.0%")
    apply()
    expect(page.locator("#tree")).to_be_visible()
    assert shares() == {"usual": 0, "h100": 0, "l4": 4}
