"""The log on a job's page, in a browser."""

import re
import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.support.waiting import eventually

SAMPLES = Path(__file__).with_name("samples")
PRELUDE = """
import os, time
def out(data):
    with open(1, "wb", closefd=False) as log:
        log.write(data if isinstance(data, bytes) else data.encode())
def until(name):
    while not os.path.exists(name):
        time.sleep(0.02)
"""


def start(site, visit, folder, script, wait=True, **options):
    client = site.client_of("bo")
    job = client.submit([sys.executable, "-c", PRELUDE + script], cwd=folder, env={"TERM": "xterm-256color"})
    if wait:
        assert client.wait(job["id"], timeout=60)["state"] == "succeeded"
    page = visit("bo", f"/jobs/{job['id']}", **options)
    return job["id"], page, page.get_by_role("log")


def lines(log):
    return [line.rstrip() for line in log.inner_text().splitlines()]


def press(page, name):
    page.locator("#logs").get_by_role("button", name=name, exact=True).click()


def search(page, words):
    page.get_by_role("searchbox").fill(words)
    press(page, "Search")


def download(page):
    with page.expect_download() as started:
        page.get_by_role("link", name="Download").click()
    return started.value.path().read_bytes()


def in_view(row):
    return row.evaluate("""row => {
        const [inner, outer] = [row, row.closest("[role=log]")].map((each) => each.getBoundingClientRect());
        return inner.top >= outer.top && inner.bottom <= outer.bottom;
    }""")


def test_bars_take_a_line_each_in_colour_and_no_sequence_does_harm(site, visit, tmp_path):
    harmful = [
        *("\033[2J\033[3J\033[H", "\033c", "\033[1J", "\033[?2J", "\033[?1049h", "\033[999A\033[J", "\033[1;1f"),
        *("\033[1;2r\033[99S\033[99T", "\033[1d\033[99M", "\033M\033M", "\0338", "\033#8", "\033(0", "\x9b2J"),
        *("\033]0;title\a", "\033]52;c;aGk=\a", "\033]8;;/queue\033\\", "\033[6n\033[c", "\033[999999999b", "\033[8m"),
    ]
    script = f"""
import subprocess, sys
out("\\033[31mred\\033[0m \\033[38;2;255;255;255mwhite\\033[0m 漢字 é\\n")
out(open({str(SAMPLES / "tqdm.log")!r}, "rb").read())
subprocess.run([sys.executable, {str(SAMPLES / "bars.py")!r}, "rich"], check=True)
for number, sequence in enumerate({harmful!r}):
    out(f"{{sequence}}kept {{number}}\\n")
out("\\033[0mopen\\033]0;never closed\\n" + "wide " * 600 + "line\\n")
out(b"half \\xe2\\x94")
until("go")
out(b"\\x81\\033[3")
until("on")
out("2mgreen\\033[0m\\n")
"""
    id, page, log = start(site, visit, tmp_path, script, wait=False, viewport={"width": 375, "height": 700})
    for before, file in [("half", "go"), ("half ━", "on")]:
        expect(log).to_contain_text(re.compile(f"{before} ?\n$"))
        (tmp_path / file).touch()
    expect(log).to_contain_text("half ━green")
    shown = [re.sub(r"(?:\|█| +━).*?(100%|\d/\d).*", r" \1", line) for line in lines(log)]
    assert shown == [
        *("red white 漢字 é", "loss 0", "loss 1", "batches: 100% 4/4", "epochs: 100% 3/3"),
        *("half way", "download 100%", "unpack 100%", "verify 100%"),
        *(f"kept {number}" for number in range(len(harmful))),
        *("open", "wide " * 600 + "line", "half ━green"),
    ]
    assert log.locator("span > span", has_text="epochs").bounding_box()["height"] < 25
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert "title" not in page.title() and log.locator("a").count() == 0

    def colour(text):
        found = log.get_by_text(text, exact=True).evaluate("span => getComputedStyle(span).color")
        return [int(level) for level in re.findall(r"\d+", found)]

    assert colour("red")[0] > 2 * colour("red")[1] and max(colour("white")) < 128
    page.emulate_media(color_scheme="dark")
    assert colour("white") == [255, 255, 255]
    assert visit("eve").request.get(f"/jobs/{id}/log").status == 403


def test_megabytes_of_bars_hide_no_result(site, visit, tmp_path):
    script = """
out("".join(f"setting {n}\\n" for n in range(500)) + "accuracy 0.93\\n")
out("".join(f"\\router {n} {'█' * 40}\\n\\r\\033[32minner {n}\\033[0m\\033[A" for n in range(20_000)) + "\\n\\ndone\\n")
"""
    _, page, log = start(site, visit, tmp_path, script)
    expect(log).to_contain_text("accuracy 0.93")
    assert lines(log)[-4:] == ["accuracy 0.93", f"outer 19999 {'█' * 40}", "inner 19999", "done"]
    search(page, "inner")
    expect(page.locator("#logs")).to_contain_text("1 line matches")


def test_a_long_log_can_be_paged_searched_and_downloaded(site, visit, tmp_path):
    script = "out(''.join(f'line {n} {\".\" * 500}\\n' for n in range(3000)))"
    id, page, log = start(site, visit, tmp_path, script)

    def shows(text):  # `expect` is slow on so much text.
        eventually(lambda: log.evaluate("(log, text) => log.textContent.includes(text)", text))

    # This is what a job leaves that has written far more than a log keeps.
    (site.home / f"attempts/{id}.1/log.{10**11}").write_text("".join(f"late {n}\n" for n in range(100)))
    press(page, "End")
    shows(" bytes of output were dropped here]\nlate")

    def numbers():
        found = [int(line.split()[1]) for line in lines(log) if line.startswith("line")]
        assert found == list(range(found[0], found[-1] + 1)) and len(found) < 2600
        return found

    first = numbers()[0]
    assert numbers()[-1] == 2999
    press(page, "Earlier output")
    shows(f"line {first - 100} ")
    assert in_view(log.get_by_text(f"line {first} ")) and numbers()[0] < first

    press(page, "Beginning")
    shows("line 0 ")
    expect(page.get_by_role("button", name="Later output")).to_be_enabled()
    last = numbers()[-1]
    press(page, "Later output")
    shows(f"line {last + 100} ")
    assert numbers()[0] > 0

    search(page, "LINE 2777 .")
    expect(page.locator("[data-status=search]")).to_have_text("1 line matches.")
    expect(log.locator(".found")).to_contain_text("line 2777 ")
    assert in_view(log.locator(".found"))
    search(page, "late 9")
    expect(page.locator("[data-status=search]")).to_have_text("11 lines match.")
    press(page, "late 95")
    expect(log.locator(".found")).to_have_text("late 95")

    kept = re.sub(rb"\n\[fairgpu: \d+ bytes of output were dropped here\]\n", b"", download(page))
    assert kept == b"".join(site.client().logs(id))


def test_following_keeps_the_readers_place_and_goes_into_the_next_attempt(site, visit, tmp_path):
    script = """
if os.path.exists("again"):
    out("resumed\\n")
else:
    out("".join(f"step {n}\\n" for n in range(200)))
    until("go")
    out("".join(f"step {n}\\n" for n in range(200, 400)))
    until("again")
    out("fairgpu: requeue\\n")
"""
    _, page, log = start(site, visit, tmp_path, script, wait=False)
    expect(log).to_contain_text("step 199")
    assert in_view(log.get_by_text("step 199"))
    log.get_by_text("step 150").select_text()
    top = log.evaluate("log => log.scrollTop = 300")
    (tmp_path / "go").touch()
    expect(log).to_contain_text("step 399")
    assert log.evaluate("log => [log.scrollTop, String(getSelection()).trim()]") == [top, "step 150"]

    log.evaluate("log => { getSelection().empty(); log.scrollTop = log.scrollHeight }")
    (tmp_path / "again").touch()
    expect(log).to_contain_text(re.compile("step 399\n.*--- attempt 2 ---\nresumed\n$", re.DOTALL))
    assert in_view(log.get_by_text("resumed"))
    assert re.fullmatch(rb"(?s)--- attempt 1 ---\nstep 0\n.*--- attempt 2 ---\nresumed\n", download(page))

    page.reload()
    expect(log).to_have_text("resumed")
    expect(page.get_by_text("This begins in attempt 2.")).to_be_visible()
    press(page, "Earlier output")
    expect(log).to_contain_text(re.compile("step 0\n.*resumed", re.DOTALL))
    page.get_by_label("Attempt", exact=True).select_option("1")
    expect(log).to_contain_text(re.compile("step 399\n(fairgpu: requeue\n)?$"))
    assert b"resumed" not in download(page)
