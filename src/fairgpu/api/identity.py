"""Finds out who is calling, and whether they may run code.

On the Unix socket the kernel names the caller. On TCP a bearer token, a trusted proxy's header or a browser's cookie
does, and on Slurm a MUNGE credential too; a connection from loopback proves nothing. On a multi-user server, every user
must also be a Unix account.
"""

import os
import pwd
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from ipaddress import ip_address
from typing import Annotated
from urllib.parse import quote, urlsplit

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from fairgpu import wire
from fairgpu.api.connections import UNIX_PEER, address_of
from fairgpu.config.sign_in import SignIn
from fairgpu.controller.controller import Controller
from fairgpu.errors import BadInput, Forbidden, Unavailable
from fairgpu.executors.local.launcher import NoAccount, account
from fairgpu.executors.slurm.status import Status
from fairgpu.slurm import munge
from fairgpu.state.callers import Caller

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class SignedOut(Forbidden):
    """The request has no valid credentials. The reply has status 401."""


class TryMunge(SignedOut):
    """The request has no credentials, and the reply invites the client to make one with MUNGE."""

    def __init__(self, socket: str) -> None:
        super().__init__(_TOKEN_NEEDED)
        self.challenge = f'Bearer, MUNGE socket="{quote(socket)}"'


_TOKEN_NEEDED = "a token is needed: run `fairgpu token create` on the server and set FAIRGPU_TOKEN"


def slurm_status(request: Request) -> Status | None:
    """Return None unless the server follows Slurm."""
    return request.app.state.slurm.status if request.app.state.slurm else None


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # Containers often have no name for a uid.
        return f"uid{uid}"


_admin_name = cache(user_name)  # A lookup reads files, and root and the server's account keep their names.


def cookie_name(request: Request) -> str:
    """The name includes the port: browsers share cookies among a host's ports, which may lead to several servers."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"fairgpu-{port}" if port.isdecimal() else "fairgpu"


def cookie_of(request: Request) -> str:
    return request.cookies.get(cookie_name(request), "")


def on_socket(request: Request) -> bool:
    return (client := request.scope.get("client")) is not None and client[0] == UNIX_PEER


async def identify(request: Request, bearer: Bearer) -> Caller:
    """Return the caller, and count the request against their rate limits."""
    try:
        if request.app.state.unix_users:  # Accounts may be in LDAP or the like, which can be slow.
            caller = await run_in_threadpool(_caller, request, bearer)
        else:
            caller = _caller(request, bearer)
    except TryMunge:  # Every command from a login node begins so.
        raise
    except Forbidden:
        request.app.state.rate_limits.count_failure(address_of(request.client))
        raise
    if not caller.admin:
        check_private_data(request)
    request.app.state.rate_limits.admit(caller.name, request.scope)
    if request.scope["scheme"] in ("ws", "wss"):  # Every WebSocket leads into a job, and so into its Unix account.
        may_run_code(request, caller)
    return caller


def _caller(request: Request, bearer: Bearer) -> Caller:
    controller: Controller = request.app.state.controller
    controller.store.must_lead()  # A deposed leader might still accept a revoked token.
    unix_users, slurm = request.app.state.unix_users, slurm_status(request)
    if bearer:
        name = controller.view.tokens.owner_of(bearer.credentials, controller.clock.now())
        if name is None:
            raise SignedOut("that token is unknown, expired or revoked: get another with `fairgpu token create`")
        if request.app.state.multi_user:
            check_job_account(name, "this token is of no use")
    elif (uid := _unix_user(request, slurm)) is not None:
        if uid in (0, os.geteuid()):
            return Caller(_admin_name(uid), admin=True)
        name = user_name(uid)
        if not unix_users:
            raise SignedOut(f"this socket is private to {user_name(os.geteuid())}: ask them for a token")
        check_unique_name(uid, name)
    elif name := _proxy_user(request) or _session_user(request, controller):
        check_host(request)
        check_origin(request)
    elif slurm and slurm.munge_socket is not None:
        raise TryMunge(slurm.munge_socket)
    else:
        raise SignedOut(_TOKEN_NEEDED)
    admin = is_root_or_server(request, name) or name in request.app.state.sign_in.admins
    shares_account = not unix_users and controller.executor.inherits_env  # Jobs can then read each other anyway.
    return Caller(name, admin, sees_commands=admin or shares_account)


def _unix_user(request: Request, slurm: Status | None) -> int | None:
    """Return the uid that the kernel or MUNGE vouches for."""
    if request.client and on_socket(request):
        return request.client.port
    scheme, _, credential = request.headers.get("authorization", "").partition(" ")
    if scheme != "MUNGE" or not slurm or slurm.munge_socket is None:
        return None
    try:
        uid, address = munge.decode(credential, slurm.munge_socket)
    except Forbidden as error:
        raise SignedOut(f"{error}, so {_TOKEN_NEEDED}") from None
    if not _is_own_address(request, address):
        raise SignedOut(
            f"this server is not known as {address[:100]!r}, so it refuses MUNGE's word: use a token, or have an "
            "administrator give that address as `url` in the configuration's `sign_in` section"
        )
    request.state.via_munge = True
    return uid


def _is_own_address(request: Request, address: str) -> bool:
    """Otherwise anyone who runs a server could pass on the credentials that it is sent."""
    settings: SignIn = request.app.state.sign_in
    if settings.url and address == urlsplit(settings.url).netloc:
        return True
    with suppress(ValueError, OSError):
        named, (ours, port) = urlsplit(f"//{address}"), request.scope["server"]
        if (named.port or (443 if request.scope["scheme"] in ("https", "wss") else 80)) != port:
            return False
        if named.hostname in (socket.gethostname().lower(), *settings.hosts):
            return True
        found = {ip_address(each[4][0]) for each in socket.getaddrinfo(named.hostname or "", None)}
        return (getattr(ip_address(ours), "ipv4_mapped", None) or ip_address(ours)) in found
    return False


def is_program(request: Request, bearer: Bearer) -> bool:
    """Whether the caller was identified by something that a browser does not send by itself."""
    return bool(bearer) or on_socket(request) or getattr(request.state, "via_munge", False)


def check_private_data(request: Request) -> None:
    """Refuse an ordinary user if Slurm hides from them what nearly every page and command would show."""
    if not (slurm := slurm_status(request)) or request.app.state.sign_in.ignore_private_data:
        return
    if slurm.private is None:
        raise Unavailable("Slurm or its database has yet to say what it hides from users: try again in a moment")
    if slurm.private:
        raise Forbidden(
            f"Slurm's PrivateData hides other people's {', '.join(sorted(slurm.private))}, so only administrators may "
            "use this server. One can open it to all with `ignore_private_data: true` in the `sign_in` section"
        )


def reads_all_logs(request: Request, caller: Caller) -> bool:
    """A Slurm job's output is its owner's own file, so being an administrator here is no right to it."""
    return is_root_or_server(request, caller.name) if request.app.state.slurm else caller.admin


def only_owner_submits(request: Request) -> bool:
    state = request.app.state
    return bool(state.controller.executor.inherits_env and not (state.unix_users or state.share_account))


def may_run_code(request: Request, caller: Caller) -> None:
    """Refuse everyone but the owner of a personal server, where a job can read the owner's files and the database."""
    if not only_owner_submits(request) or on_socket(request):
        return
    owner = _admin_name(os.geteuid())
    if caller.name != owner:
        raise Forbidden(
            f"this is {owner}'s personal server, where {caller.name}'s jobs would run as {owner} and could read "
            f"everyone's secrets. Ask {owner} to restart it with --multi-user, which runs each job as its submitter, "
            "or with --share-account"
        )
    if getattr(request.state, "via_proxy", False):
        raise Forbidden(f"single sign-on does not prove that you have the Unix account {owner}: use a token of yours")


def is_root_or_server(request: Request, name: str) -> bool:
    """The name `root` stands for the Unix superuser only where jobs run as their submitters."""
    return name == _admin_name(os.geteuid()) or (request.app.state.unix_users and name == _admin_name(0))


def seen_by(caller: Caller, job: wire.Job) -> wire.Job:
    """Hide the command and the output file from other users, because people put secrets in command lines."""
    return job if caller.sees_commands or job["user"] == caller.name else {**job, "command": [], "output": None}


def session_of(request: Request) -> str | None:
    """Return the session cookie, if that is how the caller was identified."""
    session: str | None = request.scope["state"].get("session")
    return session


def _session_user(request: Request, controller: Controller) -> str | None:
    cookie = cookie_of(request)
    if session := controller.view.tokens.session(cookie, controller.clock.now()):
        request.state.session = cookie
    return session.owner if session else None


def _proxy_user(request: Request) -> str | None:
    """Return the name in the single sign-on header, if the request came from a trusted proxy."""
    settings: SignIn = request.app.state.sign_in
    if settings.proxy is None or request.client is None:
        return None
    peer = ip_address(request.client.host)
    peer = getattr(peer, "ipv4_mapped", None) or peer
    names = request.headers.getlist(settings.proxy.header)
    if not any(names) or not any(peer in network for network in settings.proxy.addresses):
        return None
    name = names[0].encode("latin-1").decode(errors="surrogateescape").strip()
    if len(names) > 1 or "," in name or len(name) > 128 or not name.isprintable():
        raise Forbidden(f"{settings.proxy.header} must hold one name: have the proxy replace it, not add to it")
    if domain := settings.proxy.domain:
        address, (name, _, theirs) = name, name.partition("@")
        if not name or not theirs.isascii() or theirs.lower() != domain:
            raise Forbidden(f"{address!r} is not an email address at {domain}: sign in with one that is")
    if name.startswith("k8s:"):
        raise Forbidden(f"{name!r} stands for a Kubernetes namespace, and not a person: sign in under another name")
    if is_root_or_server(request, name) and name not in settings.admins:
        raise Forbidden(
            f"single sign-on does not prove that you are {name}, who administers this server: use a token, or have "
            "that name added to `admins` in the configuration's `sign_in` section"
        )
    if request.app.state.unix_users:
        check_proxy_is_remote(str(peer))
        check_job_account(name, "ask an administrator for an account")
    request.state.via_proxy = True
    return name


class _Identified(HTTPBearer):
    """A FastAPI dependency with none of its own, since resolving one costs more than identifying the caller."""

    def __init__(self, find: Callable[[Request, HTTPAuthorizationCredentials | None], Awaitable[Caller]]) -> None:
        super().__init__(scheme_name="HTTPBearer", auto_error=False)
        self._find = find

    async def __call__(self, request: Request) -> Caller:  # type: ignore[override]
        return await self._find(request, await super().__call__(request))


async def _submitter(request: Request, bearer: Bearer) -> Caller:
    caller = await identify(request, bearer)
    if session_of(request):  # A browser sends its cookie to every port of this host, and so to anyone's job.
        raise Forbidden("a browser's session may not submit jobs: use `fairgpu submit`, or a token")
    may_run_code(request, caller)
    # An administrator can make a token in any name, which must not let them run code as root.
    is_vouched_for = bearer or getattr(request.state, "via_proxy", False)
    if request.app.state.multi_user or (request.app.state.slurm and is_vouched_for):
        await run_in_threadpool(check_job_account, caller.name, "submit from your own account")
    return caller


Who = Annotated[Caller, Depends(_Identified(identify))]
submitter = _Identified(_submitter)
Submitter = Annotated[Caller, Depends(submitter)]


_PROXY_RISK = "any user of this machine could then sign in as any other: run the proxy on another machine"


def check_job_account(name: str, remedy: str) -> None:
    """Refuse a name that is not a Unix account which jobs may run as."""
    try:
        account(name, os.geteuid())
    except NoAccount as error:
        raise Forbidden(f"{error}: {remedy}") from None


def check_unique_name(uid: int, name: str) -> None:
    """Rights and jobs go by name, and two uids can have the same name if one is local and the other is in LDAP."""
    try:
        named = pwd.getpwnam(name).pw_uid
    except KeyError:
        raise Forbidden(f"uid {uid} has no Unix account on this machine: ask an administrator for one") from None
    if named != uid:
        raise Forbidden(f"uids {uid} and {named} are both called {name} here: ask an administrator to rename one")


def check_proxy(settings: SignIn) -> None:
    if settings.proxy and any(network.is_loopback for network in settings.proxy.addresses):
        raise BadInput(f"with --multi-user or --slurm, sign_in.proxy may not trust loopback, since {_PROXY_RISK}")


def check_proxy_is_remote(proxy: str) -> None:
    """Refuse a proxy on this machine, because any local user could connect from its address and forge the header."""
    with socket.socket(socket.AF_INET6 if ":" in proxy else socket.AF_INET) as probe:
        try:
            probe.bind((proxy, 0))
        except OSError:
            return
    raise Forbidden(f"the proxy at {proxy} is not trusted, since {_PROXY_RISK}")


def own_origin(request: Request) -> str:
    """Return this server's origin as the caller's browser knows it."""
    settings: SignIn = request.app.state.sign_in
    host = request.headers.get("host", "").lower()
    if settings.url and urlsplit(settings.url).netloc == host:
        return settings.url
    encrypted = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
    return f"{'https' if encrypted else 'http'}://{host}"


def check_host(request: Request) -> None:
    """Refuse unknown host names, since another site can point its own name at this server (DNS rebinding)."""
    settings: SignIn = request.app.state.sign_in
    machine = socket.gethostname().lower()
    known = {"localhost", machine, machine.partition(".")[0], urlsplit(settings.url or "").hostname, *settings.hosts}
    with suppress(ValueError):
        name = urlsplit(own_origin(request)).hostname or ""
        if name in known or ip_address(name):
            return
    raise Forbidden(
        f"this server is not known to browsers as {request.headers.get('host', '')[:100]!r}: "
        "an administrator can give that name as `url` or in `hosts`, in the configuration's `sign_in` section"
    )


def check_origin(request: Request) -> None:
    """Refuse changes that another site's page asked for, since they carry the user's cookie or proxy header too."""
    if request.method in ("GET", "HEAD"):
        return
    if request.headers.get("origin", "") not in (own_origin(request), request.app.state.sign_in.url):
        raise Forbidden(
            "a browser may make changes only from the dashboard's own pages. Programs need a token. "
            "Behind a proxy, set `url` in the configuration's `sign_in` section"
        )
