"""The dashboard. Pages only read: their buttons call /v1.

To add a page, write a module with `router = pages.router()` and a template that extends base.html, and name it in
`ROUTERS` here and in the navigation of base.html.
"""

from fastapi import FastAPI

from fairgpu.web import budgets, cluster, job, pages, queue
from fairgpu.web.cache import Cache
from fairgpu.web.pages import Headers

ROUTERS = [pages.public, cluster.router, queue.router, job.router, *budgets.ROUTERS]


def install(app: FastAPI) -> None:
    app.state.cache = Cache()
    for router in ROUTERS:
        app.include_router(router)
    app.add_middleware(Headers)
