"""The dashboard. Pages only read: their buttons call /v1.

To add a page, write a module with `router = pages.router()` and a template that extends base.html, and name it in
`ROUTERS` here and in the navigation of base.html.
"""

from fastapi import FastAPI

from fairgpu.web import assets, budgets, job, nodes, overview, queue, sign_in
from fairgpu.web.pages import Headers
from fairgpu.web.shared import Shared

ROUTERS = [assets.router, sign_in.router, overview.router, queue.router, job.router, nodes.router, *budgets.ROUTERS]


def install(app: FastAPI) -> None:
    app.state.shared = Shared()
    for router in ROUTERS:
        app.include_router(router)
    app.add_middleware(Headers)
