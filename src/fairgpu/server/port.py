"""The TCP port, and TLS on it."""

import ipaddress
import logging
import socket
import ssl
from contextlib import suppress
from pathlib import Path

from fairgpu.errors import BadInput, FairgpuError

log = logging.getLogger("fairgpu")


class Port:
    def __init__(self, number: int, host: str, certificate: Path | None, key: Path | None, behind_proxy: bool) -> None:
        try:
            found = socket.getaddrinfo(host.strip("[]"), number, type=socket.SOCK_STREAM)[0]
        except (OSError, UnicodeError):
            raise BadInput(f"--host {host[:100]!r} is not an address: give one like 127.0.0.1 or 0.0.0.0") from None
        self._family, self._address = found[0], found[4]
        if not (certificate or behind_proxy or ipaddress.ip_address(self._address[0]).is_loopback):
            raise BadInput(
                f"on --host {host} tokens would cross the network in the clear: add --tls-cert and --tls-key, "
                "or --behind-tls-proxy if something in front of this server encrypts"
            )
        self.tls = _Certificate(certificate, key or certificate).context if certificate else None

    def open(self) -> None:
        # asyncio turns Nagle's algorithm off only if the socket names its protocol.
        self.listener = socket.socket(self._family, proto=socket.IPPROTO_TCP)
        try:
            self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self.listener.bind(self._address)
            self.listener.listen(2048)
        except OSError as error:
            self.close()
            host, number = self._address[:2]
            raise FairgpuError(
                f"cannot listen on port {number!s} of {host}: {error.strerror}. Choose another --port or --host"
            ) from None

    def close(self) -> None:
        self.listener.close()

    @property
    def url(self) -> str:
        host, number = self.listener.getsockname()[:2]
        scheme, host = "https" if self.tls else "http", f"[{host}]" if ":" in host else host
        return f"{scheme}://{host}:{number}"


class _Certificate:
    """A certificate that is reloaded when its files change, so that a renewal needs no restart."""

    def __init__(self, certificate: Path, key: Path) -> None:
        self._files = certificate, key
        self._seen = self._versions()
        self.context = self._newest = self._load()
        self.context.sni_callback = self._on_hello

    def _on_hello(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        if (versions := self._versions()) != self._seen:
            self._seen = versions
            try:
                self._newest = self._load()
            except BadInput as error:
                log.warning("the old certificate stays in use", extra={"fields": {"cause": error}})
        connection.context = self._newest

    def _versions(self) -> list[tuple[int, int]]:
        with suppress(OSError):
            return [(found.st_ino, found.st_ctime_ns) for found in map(Path.stat, self._files)]
        return []

    def _load(self) -> ssl.SSLContext:
        certificate, key = self._files
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            # Otherwise OpenSSL would prompt on the terminal.
            context.load_cert_chain(certificate, key, password=lambda: "")
        except OSError as error:
            cause = "they must be a matching pair, in PEM, with no passphrase"
            raise BadInput(
                f"cannot use the certificate {certificate} with the key {key}: "
                f"{cause if isinstance(error, ssl.SSLError) else error.strerror}. Check --tls-cert and --tls-key"
            ) from None
        return context
