"""The pages, in a browser."""

import re

import pytest
from playwright.sync_api import expect

from fairgpu.web.cache import FIGURES_MAX_AGE
from tests.support.browser import follow
from tests.support.waiting import eventually

HOSTILE = "<img src=//evil.invalid onerror=alert(1)>\"'</pre></title><script>alert(2)</script>{{7*7}}"


@pytest.fixture(autouse=True)
def emptied(site):
    yield
    client = site.client()
    for job in reversed(client.jobs(live=True)):
        client.cancel(job["id"])
    eventually(lambda: not client.jobs(live=True))


def refresh(page):
    """What the timer does, without the wait."""
    script = "document.querySelector('script').src"
    page.evaluate(f"import({script}).then(dashboard => dashboard.refresh({{'Cache-Control': 'no-cache'}}))")


def test_empty_pages_say_what_to_do(visit):
    page = visit("bo")
    expect(page.locator("#map")).to_contain_text("fairgpu run")
    for name, words in [("Queue", "Nothing is running or waiting"), ("Nodes", "No node has needed repair")]:
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.get_by_role("main")).to_contain_text(words)
    assert page.goto("/jobs/999").status == 404
    expect(page.get_by_role("main")).to_contain_text("There is no job 999")


def test_the_overview_shows_the_first_seconds_of_use(site, visit):
    site.client().submit(["sleep", "600"], budget="vision", gpus=8)
    row = visit("bo").locator("#teams tr", has_text="vision")
    # On a busy machine, the figures that an earlier test saw stay fresh for long.
    timeout = 1000 * (FIGURES_MAX_AGE + 60)
    expect(row.locator("[data-label=Received]")).to_have_text(re.compile(r"^0\.\d*[1-9]"), timeout=timeout)
    assert row.locator("rect").first.bounding_box()["width"] > row.locator("svg").bounding_box()["width"] / 4


def test_a_researcher_follows_a_waiting_job_to_its_live_logs_and_cancels_it(site, visit, tmp_path):
    blocker = site.client().submit(["sleep", "600"], budget="vision", gpus=8)
    script = r"printf '10%%\r\033[1m99%%\033[0m\n'; until [ -e go ]; do sleep 0.05; done; echo later; sleep 600"
    site.client_of("bo").submit(["sh", "-c", script], name="finetune", cwd=tmp_path)

    page = visit("bo")
    follow(page.get_by_role("link", name="your jobs"))
    refresh(page)
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="finetune").press("Enter")
    expect(page.locator("#why")).to_contain_text("Why it waits")
    expect(page.locator("#expected")).to_contain_text("start")
    expect(page.locator("#logs")).to_contain_text("when it starts")

    site.client().cancel(blocker["id"])
    expect(page.get_by_role("log")).to_have_text("99%")  # by the page's own timer
    (tmp_path / "go").touch()
    expect(page.get_by_role("log")).to_have_text("99% later")
    expect(page.locator("#timeline")).to_contain_text("Attempt 1")

    stranger = visit("eve", page.url)
    expect(stranger.locator("#logs")).to_contain_text("Only bo and administrators")
    expect(stranger.get_by_role("button", name="Cancel job")).to_have_count(0)

    page.get_by_role("button", name="Cancel job").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(re.compile("stopping|cancelled"))


def test_hostile_text_stays_text_and_fits_a_phone(site, visit):
    client = site.client()
    node = client.nodes()[0]["name"]
    script = 'echo "$0"; sleep 600'
    job = site.client_of(HOSTILE).submit(["sh", "-c", script, HOSTILE, "\udcff"], name=HOSTILE, budget="vision")
    window = client.add_maintenance(delay="100d", duration="1h", reason=HOSTILE)
    eventually(lambda: client.job(job["id"])["state"] == "running")
    client.drain(node, reason=HOSTILE)

    page = visit(viewport={"width": 375, "height": 700})
    places = {
        "/": [".map"],
        "/queue": ["tbody th"],
        f"/jobs/{job['id']}": ["h1", ".log"],
        "/nodes": ["#troubled", "#maintenance"],
    }
    for path, selectors in places.items():
        page.goto(path)
        refresh(page)
        for selector in selectors:
            expect(page.locator(selector)).to_contain_text(HOSTILE)
        assert page.locator("main :is(img, script)").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path

    page.get_by_role("button", name="Resume", exact=True).click()
    expect(page.locator("#troubled")).to_have_count(0)
    page.get_by_role("button", name="Call off").click()
    expect(page.locator("#maintenance")).to_contain_text("None is planned")
    assert window["id"] not in [each["id"] for each in client.maintenance()]


def test_updates_keep_focus_typing_selection_and_scroll_and_stop_in_a_hidden_tab(site, visit):
    client = site.client()
    ids = [client.submit(["sleep", "600"], name=f"sweep-{n}", budget="vision", gpus=8)["id"] for n in range(53)]
    page = visit(path="/queue")
    refresh(page)
    page.keyboard.press("/")
    page.keyboard.type("sweep-52")
    link = page.get_by_role("link", name="sweep-30")
    link.focus()
    link.select_text()
    top = link.bounding_box()["y"]

    client.cancel(ids[5])
    refresh(page)
    expect(page.locator(f"#job-{ids[5]}")).to_have_count(0)
    expect(link).to_be_focused()
    assert page.evaluate("[String(getSelection()), scrollY > 0]") == ["sweep-30", True]
    assert link.bounding_box()["y"] == pytest.approx(top, abs=2)

    page.get_by_role("searchbox").press("Enter")
    expect(page.locator("tbody th a")).to_have_text(["sweep-52"])
    page.clock.install(time=0)
    page.clock.pause_at(3600)  # No real update may be under way when `fetch` is replaced.
    page.goto("/queue?page=99")
    expect(page.locator("tbody th a")).to_have_text(["sweep-52", "sweep-0"])

    page.evaluate("""() => {
        Object.defineProperty(document, "hidden", {value: true, writable: true});
        window.asked = 0;
        window.fetch = () => new Promise(() => asked++);
    }""")
    page.clock.run_for(7000)
    assert page.evaluate("asked") == 0
    page.evaluate("document.hidden = false")
    page.clock.run_for(1000)
    assert page.evaluate("asked") == 1


def test_a_link_signs_one_browser_in_until_it_signs_out(site, visit):
    page = visit("bo")
    expect(page.get_by_role("banner")).to_contain_text("bo")
    assert page.evaluate("document.cookie") == ""
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("main")).to_contain_text("fairgpu open")

    link = site.cli("open").stdout.strip()
    page.goto(link)
    expect(page.get_by_role("banner")).to_contain_text("admin")
    page.context.clear_cookies()
    page.goto(link)
    expect(page.get_by_role("main")).to_contain_text("That link has been used")


def test_the_map_divides_a_shared_gpu_among_its_jobs(site, visit):
    for name, gpus in [("notebook", 0.6), ("probe", 0.25)]:
        site.client().submit(["sleep", "600"], name=name, budget="vision", gpus=gpus)
    page = visit("bo")
    parts = page.locator("#map .shared-gpu a")
    expect(parts).to_have_count(2)
    expect(page.locator("#map .gpus > *")).to_have_count(8)
    expect(page.locator("#teams tr", has_text="vision").locator("[data-label=Funded]")).to_have_text("0.85")
    assert parts.first.bounding_box()["width"] > 2 * parts.last.bounding_box()["width"]


def test_a_job_shows_its_part_of_a_gpu_and_its_copy_of_a_snapshot(site, visit, tmp_path):
    job = site.client().submit(["true"], budget="vision", gpus=0.25, snapshot=True, cwd=tmp_path, hold=True)
    page = visit("bo", "/queue")
    expect(page.locator("[data-label=GPUs]")).to_have_text("0.25")
    page.get_by_role("link", name="true").click()
    expect(page.locator("#request")).to_contain_text(job["folder"])
