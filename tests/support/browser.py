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
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])
        try:
            yield browser
        finally:
            browser.close()
