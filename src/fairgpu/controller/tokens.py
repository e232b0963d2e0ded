"""Bearer tokens and browsers' sessions. Only a digest is stored, so a copy of the database signs nobody in.

A session is a token too, so it survives restarts and can be listed and revoked. Its cookie begins with the digest of
the token that asked for it, and is good only while that token is. A workspace's token is named for its job, and is
good only while that job is unfinished.
"""

import hashlib
import re
import secrets

from fairgpu import wire
from fairgpu.errors import BadInput, Forbidden, NotFound
from fairgpu.state import ReadOnly
from fairgpu.state.callers import Caller
from fairgpu.state.clock import iso
from fairgpu.state.jobs import JobsView
from fairgpu.store.reading import Reader
from fairgpu.store.records import TokenRecord, Writes
from fairgpu.units import DAY

MAX_TOKENS_PER_USER = 100
MAX_SESSIONS_PER_USER = 20
SESSION_LIFETIME = 7 * DAY
SESSION = "browser session"
WORKSPACE_LIFETIME = 90 * DAY
_WORKSPACE = re.compile("shell of job ([0-9]+)")


class TokensView(ReadOnly[str, TokenRecord]):
    """The tokens, by digest."""

    _jobs: JobsView

    def views(self, caller: Caller) -> list[wire.Token]:
        return [_view(token) for token in self._visible(caller)]

    def owner_of(self, secret: str, now: int) -> str | None:
        """The user whose valid token this is. Any thread may ask."""
        token = self._valid(digest(secret), now)
        return token.owner if token else None

    def is_of_a_job(self, secret: str) -> bool:
        token = self._items.get(digest(secret))
        return bool(token and _WORKSPACE.fullmatch(token.name))

    def session(self, cookie: str, now: int) -> TokenRecord | None:
        """The valid session that this cookie belongs to. Any thread may ask."""
        parent = cookie.partition(".")[0]
        return self._valid(_cookie_digest(cookie), now) if not parent or self._valid(parent, now) else None

    def _valid(self, key: str, now: int) -> TokenRecord | None:
        token = self._items.get(key)
        return token if token and self._is_good(token, now) else None

    def _is_good(self, token: TokenRecord, now: int) -> bool:
        workspace = _WORKSPACE.fullmatch(token.name)
        return token.expires > now and (not workspace or int(workspace[1]) in self._jobs)

    def _visible(self, caller: Caller) -> list[TokenRecord]:
        valid = [token for token in self._items.values() if self._is_good(token, self._jobs.scheduler.now)]
        return [token for token in valid if caller.admin or token.owner == caller.name]


class Tokens(TokensView):
    def __init__(self, store: Reader, jobs: JobsView, writes: Writes, last_id: int) -> None:
        self._jobs, self._writes, self._last_id = jobs, writes, last_id
        self._items = {token.digest: token for token in store.tokens(valid_at=jobs.scheduler.now)}

    def create(self, caller: Caller, user: str | None, name: str, lifetime: int) -> wire.NewToken:
        owner = user or caller.name
        if owner != caller.name:
            caller.must_be_admin("create a token for someone else")
        if name == SESSION or _WORKSPACE.fullmatch(name):
            command = "open" if name == SESSION else "shell"
            raise BadInput(f"the name {name!r} is kept for `fairgpu {command}`: choose another")
        return self._issue(caller, owner, name, lifetime)

    def for_workspace(self, caller: Caller, job: int) -> str:
        """Issue the token with which commands in that job's shell act as its owner."""
        return self._issue(caller, caller.name, f"shell of job {job}", WORKSPACE_LIFETIME)["token"]

    def _issue(self, caller: Caller, owner: str, name: str, lifetime: int) -> wire.NewToken:
        if sum(token.name != SESSION for token in self._visible(Caller(owner, admin=False))) >= MAX_TOKENS_PER_USER:
            raise BadInput(f"{owner} has reached the limit of {MAX_TOKENS_PER_USER} tokens: revoke some")
        secret = "fg_" + secrets.token_urlsafe(32)
        token = self._add(digest(secret), owner, name, self._jobs.scheduler.now + lifetime)
        self._writes.note("token created", token=token.id, user=owner, by=caller.name)
        return wire.NewToken(**_view(token), token=secret)

    def begin_session(self, user: str, parent: str, replaces: str) -> tuple[str, int]:
        """Return a new cookie and its expiry. `parent` is the digest of the token that asked for it, if one did.

        The browser forgets the cookie that this one `replaces`, and so could never sign that session out. It ends here.
        """
        expires = self._jobs.scheduler.now + SESSION_LIFETIME
        if parent:
            if (token := self._valid(parent, self._jobs.scheduler.now)) is None:
                raise Forbidden("the token that asked for this link has expired or been revoked")
            expires = min(expires, token.expires)
        self.end_session(replaces)
        sessions = [token for token in self._visible(Caller(user, admin=False)) if token.name == SESSION]
        for oldest in sessions[: -(MAX_SESSIONS_PER_USER - 1)]:  # This leaves room for the new session.
            self._save(oldest._replace(expires=self._jobs.scheduler.now))
        cookie = f"{parent}.{secrets.token_urlsafe(32)}"
        self._writes.note("signed in", token=self._add(_cookie_digest(cookie), user, SESSION, expires).id, user=user)
        return cookie, expires

    def end_session(self, cookie: str) -> None:
        if token := self.session(cookie, self._jobs.scheduler.now):
            self._save(token._replace(expires=self._jobs.scheduler.now))
            self._writes.note("signed out", token=token.id, user=token.owner)

    def revoke(self, caller: Caller, token_id: int) -> wire.Token:
        token = next((token for token in self._visible(caller) if token.id == token_id), None)
        if token is None:
            raise NotFound(f"you have no token {token_id}. `fairgpu token list` shows them")
        token = token._replace(expires=self._jobs.scheduler.now)
        self._save(token)
        self._writes.note("token revoked", token=token.id, user=token.owner, by=caller.name)
        return _view(token)

    def _add(self, key: str, owner: str, name: str, expires: int) -> TokenRecord:
        now = self._jobs.scheduler.now
        self._items = {token.digest: token for token in self._items.values() if self._is_good(token, now)}
        self._last_id += 1
        self._save(token := TokenRecord(self._last_id, key, owner, name, now, expires))
        return token

    def _save(self, token: TokenRecord) -> None:
        self._items[token.digest] = self._writes.tokens[token.id] = token


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _cookie_digest(cookie: str) -> str:
    """No header can hold a line break, so a cookie never passes as a bearer token, nor the reverse."""
    return digest(f"session\n{cookie}")


def _view(token: TokenRecord) -> wire.Token:
    return wire.Token(
        id=token.id, user=token.owner, name=token.name, created=iso(token.created), expires=iso(token.expires)
    )
