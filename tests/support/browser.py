"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

from tests.support.needs import lacking


@contextmanager
def chromium():
    """Skips the test where Chromium is missing, except in CI, where that is a failure."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        lacking("chromium is not on the PATH: apt install chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])
        try:
            yield browser
        finally:
            browser.close()


def follow(link):
    """A click returns before the next page's scripts have run, and until then its forms and menus do not work."""
    link.click()
    link.page.wait_for_load_state()
