import re
from dataclasses import replace
from itertools import product

import pytest

from fairgpu import charts
from fairgpu.core.budgets import Budget
from fairgpu.sim import comparison
from fairgpu.sim.engine import Simulation
from fairgpu.sim.output import simulate_into
from fairgpu.sim.report.page import render_report
from fairgpu.sim.result import assess
from fairgpu.units import DAY, HOUR, LONGEST
from tests.support.browser import chromium
from tests.support.small_scenarios import job, scenario

MARKUP = "</title></style><script>alert(1)</script><img src=x>\"'{{ 7 * 7 }}&amp;"


def result_of(played):
    return assess("fairgpu", played, Simulation(played).run())


def with_budget(result, policy, path, owed, received):
    budgets = result.score["budgets"] | {path: {"owed": owed, "received": received, "lost_funded": 0, "lost_spare": 0}}
    return replace(result, policy=policy, score=result.score | {"budgets": budgets})


@pytest.mark.parametrize(
    "played",
    [
        scenario(job("1"), budgets=[Budget("a", 0)]),
        scenario(job("1", 0, 0), until=1),
        scenario(job("1"), measure_from=5 * HOUR),
        scenario(job("1", DAY)),
        scenario(job("1", tag="all"), job("2", tag="items"), until=LONGEST),
    ],
    ids=["no share", "an instant", "empty period", "no jobs", "ten years"],
)
def test_odd_scenarios_have_every_section(played):
    result = result_of(played)
    for results in ([result], [result, replace(result, policy="hadoop")]):
        page = render_report(played, results)
        assert re.findall(r'<section id="(.*?)"', page)[-4:] == ["budgets", "over-time", "waits", "stops"]
        assert not re.search(r"\b(nan|inf|None)\b", page)


def test_of_500_budgets_the_largest_and_the_short_come_first_and_none_is_missing():
    played = scenario(job("1", budget="t400"), budgets=[Budget(f"t{i}", 1) for i in range(500)])
    result = with_budget(result_of(played), "fairgpu", "t499", owed=0.5, received=0)
    shown, folded = comparison.budgets(played, [result], 2)
    assert ([row.path for row in shown], len(folded)) == (["t400", "t499"], 498)
    page = render_report(played, [result])
    assert sorted(map(int, re.findall(r"<wbr>t(\d+)<", page))) == list(range(500))


def test_the_best_is_marked_unless_all_are_tied():
    result = result_of(scenario(job("1")))
    worse = replace(result, violations=2)
    best = {row.name: row.best for row in comparison.headlines([result, worse, result])}
    assert best.pop("Violations") == [True, False, True]
    assert not any(map(any, best.values()))


def test_violations_are_shown_as_text():
    played = scenario(job("1"))
    page = render_report(played, [replace(result_of(played), violations=12, first_violations=[MARKUP])])
    assert "has 12 violations" in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page


def test_charts_escape_their_labels():
    series = charts.Series(MARKUP, "spare", [1.0])
    drawn = charts.stack_chart(MARKUP, [series], series, [0, 1], {0: MARKUP}) + charts.legend([(MARKUP, MARKUP)])
    assert drawn.count("&lt;script&gt;") == 5
    assert "<script" not in drawn


def test_in_a_browser(tmp_path):
    long = "w" * 63
    jobs = [
        job("1", 0, DAY, min_runtime=0, tag=MARKUP),
        job("2", HOUR, 4 * HOUR, tag="W" * 200),
        job("3", HOUR, 8 * HOUR, budget=long),
    ]
    played = scenario(*jobs, budgets=[Budget("a", 1), Budget(long, 1)], name=MARKUP)
    results = simulate_into(tmp_path, played, ["fairgpu", "fair-tree"], lambda policy, now: None)
    with chromium() as browser:
        page, requests, errors = browser.new_page(), set(), []
        page.on("request", lambda request: requests.add(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator("#comparison thead th").all_inner_texts() == ["Figure", "fairgpu", "fair-tree"]
        page.get_by_role("link", name="fairgpu").click()
        page.wait_for_url("**/fairgpu/report.html")
        assert page.locator("#figures .figure").first.inner_text() == f"{results[0].score['goodput']:.1%}"
        small, large = (
            sum(mark.bounding_box()["width"] for mark in row.locator(".received, .surplus").all())
            for row in page.locator("#budgets tbody tr").all()
        )
        assert large / small == pytest.approx(2, rel=0.03)

        pages, backgrounds = {(tmp_path / name).as_uri() for name in ("report.html", "fairgpu/report.html")}, set()
        for url, (width, theme) in product(pages, [(1280, "light"), (360, "dark")]):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=theme)
            page.goto(url)
            assert page.locator("h1 bdi").inner_text() == MARKUP
            assert MARKUP in page.locator("#waits").inner_text()
            assert page.locator("script, img").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator("#over-time .area.spare").first.bounding_box()["width"] > width / 2
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (requests, errors, len(backgrounds)) == (pages, [], 2)
