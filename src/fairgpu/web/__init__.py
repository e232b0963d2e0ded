"""The dashboard. Its pages only read, and their buttons call the /v1 API.

cluster.py, queue.py, job.py, what_if.py and budgets/ are the pages. pages.py has what they share, and filters.py their
filters. state.py copies the cluster's state for them, and cache.py shares costly results among viewers.
error_pages.py shows errors as pages. tasks.py lists an array's tasks.

To add a page, write a module with `router = pages.router()` and a template that extends base.html. Then name it in
`ROUTERS` here and in the navigation of base.html.

static/xterm-6.0.0.js is lib-headless/xterm-headless.mjs, unchanged, from that version of the npm package
@xterm/headless, and xterm-LICENSE.txt is the LICENSE of @xterm/xterm. To update them, fetch both with `npm pack`, name
the new file here and in job.html, and check in tests/web/test_logs.py that log-screen.js still restricts the terminal.
"""

from fastapi import FastAPI

from fairgpu.web import cluster, error_pages, job, pages, queue, what_if
from fairgpu.web.budgets import forms, tree
from fairgpu.web.cache import Cache

ROUTERS = [
    pages.assets,
    pages.public,
    cluster.router,
    queue.router,
    job.router,
    tree.router,
    forms.router,
    what_if.router,
]


def install(app: FastAPI) -> None:
    app.state.cache = Cache()
    for router in ROUTERS:
        app.include_router(router)
    app.add_middleware(pages.Headers)
    error_pages.install(app)


def on_standby(app: FastAPI) -> FastAPI:
    """A standby has only the page that says so."""
    app.include_router(pages.assets)
    error_pages.install(app)
    return app
