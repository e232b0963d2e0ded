"""Bearer tokens and browsers' sessions. Only a digest is stored, so a copy of the database signs nobody in.

A session is a token too, so it survives restarts and can be listed and revoked. Its cookie begins with the digest of
the token that asked for it, and is good only while that token is. A workspace's token is named for its job, and is
good only while that job is unfinished.
"""

import hashlib
import re
import secrets

from fairgpu import wire
from fairgpu.controller.lab import Lab
from fairgpu.errors import BadInput, Forbidden, NotFound
from fairgpu.state.callers import Caller
from fairgpu.state.clock import iso
from fairgpu.store.records import TokenRecord
from fairgpu.units import DAY

MAX_TOKENS_PER_USER = 100
MAX_SESSIONS_PER_USER = 20
SESSION_LIFETIME = 7 * DAY
SESSION = "browser session"
WORKSPACE_LIFETIME = 90 * DAY
_WORKSPACE = re.compile("shell of job ([0-9]+)")


def create(lab: Lab, caller: Caller, user: str | None, name: str, lifetime: int) -> wire.NewToken:
    owner = user or caller.name
    if owner != caller.name:
        caller.must_be_admin("create a token for someone else")
    if name == SESSION or _WORKSPACE.fullmatch(name):
        command = "open" if name == SESSION else "shell"
        raise BadInput(f"the name {name!r} is kept for `fairgpu {command}`: choose another")
    return _issue(lab, caller, owner, name, lifetime)


def for_workspace(lab: Lab, caller: Caller, job: int) -> str:
    """The secret with which commands in that job's shell act as its owner."""
    return _issue(lab, caller, caller.name, f"shell of job {job}", WORKSPACE_LIFETIME)["token"]


def _issue(lab: Lab, caller: Caller, owner: str, name: str, lifetime: int) -> wire.NewToken:
    if sum(token.name != SESSION for token in _visible(lab, Caller(owner, admin=False))) >= MAX_TOKENS_PER_USER:
        raise BadInput(f"{owner} has reached the limit of {MAX_TOKENS_PER_USER} tokens: revoke some")
    secret = "fg_" + secrets.token_urlsafe(32)
    token = _add(lab, digest(secret), owner, name, lab.scheduler.now + lifetime)
    lab.note("token created", token=token.id, user=owner, by=caller.name)
    return wire.NewToken(**_view(token), token=secret)


def begin_session(lab: Lab, user: str, parent: str) -> tuple[str, int]:
    """The cookie, and when it expires. `parent` is the digest of the token that asked, if one did."""
    expires = lab.scheduler.now + SESSION_LIFETIME
    if parent:
        if (token := _valid(lab, parent, lab.scheduler.now)) is None:
            raise Forbidden("the token that asked for this link has expired or been revoked")
        expires = min(expires, token.expires)
    sessions = [token for token in _visible(lab, Caller(user, admin=False)) if token.name == SESSION]
    for oldest in sessions[: -(MAX_SESSIONS_PER_USER - 1)]:  # to leave room for this one
        _save(lab, oldest._replace(expires=lab.scheduler.now))
    cookie = f"{parent}.{secrets.token_urlsafe(32)}"
    lab.note("signed in", token=_add(lab, _cookie_digest(cookie), user, SESSION, expires).id, user=user)
    return cookie, expires


def end_session(lab: Lab, cookie: str) -> None:
    if token := session(lab, cookie, lab.scheduler.now):
        _save(lab, token._replace(expires=lab.scheduler.now))
        lab.note("signed out", token=token.id, user=token.owner)


def revoke(lab: Lab, caller: Caller, token_id: int) -> wire.Token:
    token = next((token for token in _visible(lab, caller) if token.id == token_id), None)
    if token is None:
        raise NotFound(f"you have no token {token_id}. `fairgpu token list` shows them")
    token = token._replace(expires=lab.scheduler.now)
    _save(lab, token)
    lab.note("token revoked", token=token.id, by=caller.name)
    return _view(token)


def views(lab: Lab, caller: Caller) -> list[wire.Token]:
    return [_view(token) for token in _visible(lab, caller)]


def owner_of(lab: Lab, secret: str, now: int) -> str | None:
    """Safe to call from any thread."""
    token = _valid(lab, digest(secret), now)
    return token.owner if token else None


def is_of_a_job(lab: Lab, secret: str) -> bool:
    token = lab.tokens.get(digest(secret))
    return bool(token and _WORKSPACE.fullmatch(token.name))


def session(lab: Lab, cookie: str, now: int) -> TokenRecord | None:
    """Safe to call from any thread."""
    parent = cookie.partition(".")[0]
    return _valid(lab, _cookie_digest(cookie), now) if not parent or _valid(lab, parent, now) else None


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _cookie_digest(cookie: str) -> str:
    """No header can hold a line break, so a cookie never passes as a bearer token, nor the reverse."""
    return digest(f"session\n{cookie}")


def _valid(lab: Lab, key: str, now: int) -> TokenRecord | None:
    token = lab.tokens.get(key)
    return token if token and _is_good(lab, token, now) else None


def _is_good(lab: Lab, token: TokenRecord, now: int) -> bool:
    workspace = _WORKSPACE.fullmatch(token.name)
    return token.expires > now and (not workspace or int(workspace[1]) in lab.jobs)


def _add(lab: Lab, key: str, owner: str, name: str, expires: int) -> TokenRecord:
    now = lab.scheduler.now
    lab.tokens = {token.digest: token for token in lab.tokens.values() if _is_good(lab, token, now)}
    lab.last_token_id += 1
    _save(lab, token := TokenRecord(lab.last_token_id, key, owner, name, now, expires))
    return token


def _visible(lab: Lab, caller: Caller) -> list[TokenRecord]:
    valid = [token for token in lab.tokens.values() if _is_good(lab, token, lab.scheduler.now)]
    return [token for token in valid if caller.admin or token.owner == caller.name]


def _save(lab: Lab, token: TokenRecord) -> None:
    lab.tokens[token.digest] = lab.writes.tokens[token.id] = token


def _view(token: TokenRecord) -> wire.Token:
    return wire.Token(
        id=token.id, user=token.owner, name=token.name, created=iso(token.created), expires=iso(token.expires)
    )
