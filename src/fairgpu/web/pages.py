"""What all pages share: signing in, templates, static files and security headers."""

import hashlib
from importlib.resources import files
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fairgpu import charts
from fairgpu._version import __version__
from fairgpu.api import identity
from fairgpu.api.bridge import Server, as_is
from fairgpu.api.identity import Bearer, cookie_name, identify, on_socket, session_of
from fairgpu.state.callers import Caller
from fairgpu.units import SECOND
from fairgpu.web.filters import FILTERS

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_RAW_HEADERS = [(name.lower().encode(), value.encode()) for name, value in HEADERS.items()]
_templates = Environment(
    loader=PackageLoader("fairgpu.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= FILTERS


async def _viewer(request: Request, bearer: Bearer) -> Caller:
    if not bearer and not on_socket(request):
        identity.check_host(request)
    request.state.viewer = caller = await identify(request, bearer)
    return caller


Viewer = Annotated[Caller, Depends(_viewer)]


def router() -> APIRouter:
    return APIRouter(include_in_schema=False)


def page(request: Request, template: str, status: int = 200, **values: object) -> Response:
    """Besides `values`, a template sees `request`, `viewer` (a Caller), `slurm`, `now` (milliseconds) and `charts`."""
    now = request.app.state.controller.clock.now()
    return bare_page(request, template, status, slurm=identity.slurm_status(request), now=now, **values)


def bare_page(request: Request, template: str, status: int, **values: object) -> Response:
    html = _templates.get_template(template).render(
        request=request,
        viewer=getattr(request.state, "viewer", None),
        has_session=session_of(request) is not None,
        **values,
    )
    # A job's command may hold any bytes.
    return Response(html.encode(errors="replace"), status, media_type="text/html")


class Headers:
    """Adds the security headers to every reply. /v1 needs them too, since a signed-in browser can be sent there."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def fenced(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = {name for name, _ in message["headers"]}
                message["headers"] = [*message["headers"], *(each for each in _RAW_HEADERS if each[0] not in own)]
            await send(message)

        await self._app(scope, receive, fenced)


assets, public = router(), router()  # These routes need no sign-in.
_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml", "txt": "text/plain"}
_FILES = {file.name: file.read_bytes() for file in files(__package__).joinpath("static").iterdir()}
_FILES["charts.css"] = charts.stylesheet().encode()
_VERSIONS = {name: hashlib.sha256(content).hexdigest()[:12] for name, content in _FILES.items()}


def asset_url(name: str) -> str:
    """The address changes with the file's content, so browsers may cache it for ever."""
    return f"/static/{name}?v={_VERSIONS[name]}"


_templates.globals |= {"charts": charts, "asset": asset_url, "origin": identity.own_origin, "version": __version__}


@assets.get("/static/{name}")
async def send_asset(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    kept = {"Cache-Control": "max-age=31536000, immutable"}
    return Response(_FILES[name], headers=kept, media_type=_TYPES[name.rpartition(".")[2]])


@public.get("/sign-in")
async def sign_in(request: Request, server: Server, code: str = "") -> Response:
    """Exchange a one-time link for a session cookie."""
    identity.check_host(request)
    now = server.controller.clock.now()
    link = request.app.state.links.spend(code, now)
    earlier = identity.cookie_of(request)
    cookie, expires = await server.change(lambda lab: lab.tokens.begin_session(link.user, link.parent, earlier), as_is)
    response = RedirectResponse("/", 303)
    secure = identity.own_origin(request).startswith("https:")
    response.set_cookie(cookie_name(request), cookie, (expires - now) // SECOND, secure=secure, httponly=True)
    return response
