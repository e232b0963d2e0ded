"""The dashboard. Its pages only read, and their buttons call the /v1 API.

cluster.py, queue.py, job.py, what_if.py and budgets/ are the pages. pages.py has what they share, and filters.py their
filters. state.py copies the cluster's state for them, and cache.py shares costly results among viewers.

To add a page, write a module with `router = pages.router()` and a template that extends base.html. Then name it in
`ROUTERS` here and in the navigation of base.html.
"""

from fastapi import FastAPI

from fairgpu.web import cluster, job, pages, queue, what_if
from fairgpu.web.budgets import forms, tree
from fairgpu.web.cache import Cache

ROUTERS = [pages.public, cluster.router, queue.router, job.router, tree.router, forms.router, what_if.router]


def install(app: FastAPI) -> None:
    app.state.cache = Cache()
    for router in ROUTERS:
        app.include_router(router)
    app.add_middleware(pages.Headers)
