"""Real Chromium, signed in to a real server."""

from contextlib import closing

import pytest

from fairgpu import Client
from tests.support.browser import chromium
from tests.support.server import FAIRGPU, Server

CONFIG = """
budgets:
  language:
    share: 1
    managers: [ada]
    budgets: {pretraining: {share: 1, members: [bo]}, evaluation: {share: 1}}
  vision: {share: 1}
policy: {debug_runtime: 0}
"""


class Site(Server):
    def token(self, user=None):
        """With no user, the administrator's."""
        return self.client().create_token(user=user)["token"]

    def client_of(self, user):
        return Client(self.url, self.token(user))

    def link(self, token):
        return self.http("POST", "/v1/sign-in", token=token)[1]["url"]


@pytest.fixture(scope="module")
def site(request, tmp_path_factory):
    """One server for each test file, which may have a CONFIG and a PROGRAM of its own."""
    config, program = getattr(request.module, "CONFIG", CONFIG), getattr(request.module, "PROGRAM", FAIRGPU)
    with closing(Site(tmp_path_factory.mktemp("web"), config, ("--fake-gpus", "8", "--port", "0"), program)) as site:
        yield site.start()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(site, browser):
    """visit(user, path) gives a signed-in page. Any script error, CSP breach or outside request fails the test."""
    contexts, faults = [], []

    def visit(user=None, path="/", **options):
        contexts.append(browser.new_context(base_url=site.url, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(f"{site.url}/") or faults.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog.message))
        page.goto(site.link(site.token(user)))
        if path != "/":
            page.goto(path)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not faults
