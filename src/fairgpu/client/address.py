"""Finds the server, and connects to it. `ssl` and `urllib` are slow to import, so they are imported only for TCP."""

from __future__ import annotations

import os
import pwd
import socket
import stat
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from fairgpu.errors import BadInput, FairgpuError, Forbidden, Unavailable

if TYPE_CHECKING:
    import ssl

SOCKET = "server.sock"
SYSTEM_HOME = "/var/lib/fairgpu"  # This is the state folder of a server for the whole machine.
URL_FILE = "/etc/fairgpu.url"  # It tells a machine with no server where the cluster's is.
SERVER_ACCOUNT = "fairgpu"


class Unreachable(Unavailable):
    """No connection was made, so nothing was sent."""


def default_home() -> str:
    """The state folder. It is a string because importing pathlib would slow every command."""
    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return os.path.abspath(os.path.expanduser(os.environ.get("FAIRGPU_HOME") or f"{state}/fairgpu"))  # noqa: PTH100, PTH111


def home_on_slurm() -> str:
    """A Slurm server is for everyone, so it takes the machine's state folder if it may."""
    is_ours = os.geteuid() == 0 or (os.path.lexists(SYSTEM_HOME) and os.lstat(SYSTEM_HOME).st_uid == os.geteuid())
    return SYSTEM_HOME if is_ours and not os.environ.get("FAIRGPU_HOME") else default_home()


def find_home() -> str:
    """Return the state folder for a client.

    A user who names none, and has no server of their own, gets the machine's.
    """
    own = default_home()
    if os.environ.get("FAIRGPU_HOME") or os.path.lexists(f"{own}/{SOCKET}") or not os.path.lexists(SYSTEM_HOME):
        return own
    return SYSTEM_HOME


class Local:
    """The Unix socket in a state folder. The server learns who we are from the kernel."""

    def __init__(self, home: str) -> None:
        self.home = home
        self.name = f"{home}/{SOCKET}"
        self.host = "localhost"
        self.prefix = ""
        self.headers: dict[str, str] = {}

    def credentials(self) -> dict[str, str]:
        return self.headers

    def take_up(self, challenge: str) -> bool:
        return False

    def connect(self, timeout: float) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            # A socket address holds 108 bytes. Through the folder's descriptor, any path fits.
            folder = os.open(self.home, os.O_PATH | os.O_DIRECTORY)
            try:
                connection.settimeout(timeout)
                connection.connect(f"/proc/self/fd/{folder}/{SOCKET}")
            finally:
                os.close(folder)
        except OSError as error:
            connection.close()
            raise self._explain(error) from None
        if not self._may_trust(uid := pid_and_uid(connection)[1]):
            connection.close()
            raise Forbidden(
                f"nothing was sent to {self.name}: uid {uid} listens there, and anyone could have put it there. "
                "Set FAIRGPU_HOME to a folder of your own, or unset it."
            )
        return connection

    def _may_trust(self, uid: int) -> bool:
        """Whether the listener may be sent our environment, which can hold secrets.

        Another user's socket is trusted only if no third user could have replaced it.
        """
        if uid in (0, os.geteuid()):
            return True
        with suppress(KeyError):
            if pwd.getpwnam(SERVER_ACCOUNT).pw_uid == uid:
                return True
        from pathlib import Path

        home = Path(self.home).absolute()
        with suppress(OSError):
            way = [folder.stat() for path in (home, home.resolve()) for folder in (path, *path.parents)]
            return all(each.st_uid in (0, uid) and not each.st_mode & (stat.S_IWGRP | stat.S_IWOTH) for each in way)
        return False

    def _explain(self, error: OSError) -> FairgpuError:
        if isinstance(error, PermissionError):
            return Forbidden(
                f"you may not use the server at {self.name}. Ask its owner for a token, "
                "and set FAIRGPU_URL and FAIRGPU_TOKEN."
            )
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            if self.home == SYSTEM_HOME:
                remedy = "An administrator can start this machine's with `systemctl start fairgpu`."
            elif self.home == default_home() and os.path.lexists(f"{SYSTEM_HOME}/{SOCKET}"):
                remedy = f"Start yours with `fairgpu serve`, or set FAIRGPU_HOME={SYSTEM_HOME} to use this machine's."
            else:
                remedy = (
                    "Start one with `fairgpu serve` (add `--slurm` for Slurm, or `--fake-gpus 8` to try it),\n"
                    "or point FAIRGPU_HOME or FAIRGPU_URL at one that is running."
                )
            return Unreachable(f"no server is running in {self.home}.\n{remedy}")
        return Unreachable(f"cannot connect to {self.name}: {error.strerror or error}. Check FAIRGPU_HOME.")


def pid_and_uid(connection: socket.socket) -> tuple[int, int]:
    """The pid and uid at the other end of a Unix socket."""
    found = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int.from_bytes(found[:4], sys.byteorder), int.from_bytes(found[4:8], sys.byteorder)


class Remote:
    """A server on TCP. It learns who we are from a bearer token, or else from MUNGE if it offers that."""

    def __init__(self, url: str, token: str) -> None:
        from urllib.parse import urlsplit

        try:
            parts = urlsplit(url)
            self._host, self._port = parts.hostname or "", parts.port
            usable = self._host.encode("idna") and parts.scheme in ("http", "https") and _is_one_word(url)
        except ValueError:
            usable = False
        if "@" in url:
            raise BadInput("the server's URL must hold no user or password: put a token in FAIRGPU_TOKEN")
        if not usable or parts.query or parts.fragment:
            raise BadInput(f"{url[:200]!r} is not a server's URL: set FAIRGPU_URL to one like http://127.0.0.1:8080")
        if not _is_one_word(token):
            raise BadInput(
                "the token is malformed: set FAIRGPU_TOKEN to the one line that `fairgpu token create` prints"
            )
        self._tls = _trust() if parts.scheme == "https" else None
        self.name = url
        self.host = parts.netloc
        self.prefix = parts.path.rstrip("/").removesuffix("/v1")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._munge_socket: str | None = None

    def credentials(self) -> dict[str, str]:
        """The headers for one request."""
        if self._munge_socket is None:
            return self.headers
        from fairgpu.slurm import munge

        try:
            return {"Authorization": f"MUNGE {munge.encode(self.host.lower(), self._munge_socket)}"}
        except Forbidden as error:
            remedy = "run `fairgpu token create` on the server and set FAIRGPU_TOKEN"
            raise Forbidden(f"{error}, so a token is needed: {remedy}") from None

    def take_up(self, challenge: str) -> bool:
        """Use MUNGE from now on, if the server offers it. Return whether the request is worth sending again."""
        from urllib.parse import unquote

        _, offered, socket = challenge.partition('MUNGE socket="')
        if not offered or self.headers:
            return False
        if not self._tls and self._host not in ("localhost", "127.0.0.1", "::1"):
            raise Forbidden(f"your credential would cross the network in the clear to {self.name}: use https://")
        self._munge_socket = unquote(socket.partition('"')[0])
        return True

    def connect(self, timeout: float) -> socket.socket:
        try:
            connection = socket.create_connection((self._host, self._port or (443 if self._tls else 80)), timeout)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return self._tls.wrap_socket(connection, server_hostname=self._host) if self._tls else connection
        except OSError as error:
            raise self._explain(error) from None

    def _explain(self, error: OSError) -> FairgpuError:
        import ssl

        if isinstance(error, ssl.SSLCertVerificationError):
            return FairgpuError(
                f"the certificate of {self.name} is not trusted: {error.verify_message.rstrip('.')}.\n"
                "Check the name in FAIRGPU_URL, and set FAIRGPU_CA_FILE to the authority that signed it."
            )
        if isinstance(error, ssl.SSLError) and error.errno == ssl.SSL_ERROR_SSL:
            return FairgpuError(f"{self.name} does not speak TLS ({error.reason}). Should FAIRGPU_URL be http://?")
        return Unreachable(
            f"cannot connect to {self.name}: {error.strerror or error}.\n"
            "Check FAIRGPU_URL, or start the server with `fairgpu serve --port PORT`."
        )


def _trust() -> ssl.SSLContext:
    """The authorities in FAIRGPU_CA_FILE, or else the system's."""
    import ssl

    file = os.environ.get("FAIRGPU_CA_FILE") or None
    try:
        return ssl.create_default_context(cafile=file and os.path.expanduser(file))  # noqa: PTH111
    except OSError as error:
        cause = "it holds no certificate in PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise BadInput(f"cannot use {file}: {cause}. Set FAIRGPU_CA_FILE to the certificate of an authority") from None


def _is_one_word(text: str) -> bool:
    return text.isascii() and text.isprintable() and " " not in text


def _url_of_the_site() -> str:
    if os.environ.get("FAIRGPU_HOME") or not os.path.lexists(URL_FILE) or os.path.lexists(f"{find_home()}/{SOCKET}"):
        return ""
    try:
        with open(URL_FILE, encoding="ascii", errors="replace") as file:  # noqa: PTH123
            return file.readline().strip()
    except OSError as error:
        raise BadInput(f"cannot read {URL_FILE}: {error.strerror}. Set FAIRGPU_URL instead") from None


def locate(url: str | None, token: str | None, home: str | os.PathLike[str] | None) -> Local | Remote:
    """Arguments come before the environment, and in each a URL comes before a state folder."""
    if home is not None and not url:
        return Local(os.fspath(home))
    if url := (url or os.environ.get("FAIRGPU_URL", "")).strip() or _url_of_the_site():
        return Remote(url, (os.environ.get("FAIRGPU_TOKEN", "") if token is None else token).strip())
    return Local(find_home())
