"""The `sign_in` section."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network

from fairgpu.yaml_values import Value

_HOST = r"[a-z0-9_.-]+"


@dataclass(frozen=True, slots=True)
class Proxy:
    header: str
    addresses: tuple[IPv4Network | IPv6Network, ...]
    domain: str | None = None  # The header has an email address, and in this domain its first part is the user's name.


@dataclass(frozen=True, slots=True)
class SignIn:
    url: str | None = None  # Browsers find the dashboard here.
    hosts: tuple[str, ...] = ()  # These are the server's other names.
    admins: tuple[str, ...] = ()
    proxy: Proxy | None = None
    ignore_private_data: bool = False  # All users are admitted, although Slurm hides each other's jobs from them.


def read_sign_in(section: Value) -> SignIn:
    readers = {
        "url": _url,
        "hosts": lambda value: tuple(_word(each, _HOST, "a host's name, without a port") for each in value.items()),
        "admins": lambda value: tuple(each.text() for each in value.items()),
        "proxy": _proxy,
        "ignore_private_data": lambda value: _word(value, "true|false", "true or false") == "true",
    }
    return SignIn(**section.fields(readers))


def _url(value: Value) -> str:
    pattern = rf"https?://({_HOST}|\[[0-9a-f:]+\])(:[0-9]{{1,5}})?/?"
    return _word(value, pattern, "a URL with no path, like https://gpus.example.org").rstrip("/")


def _proxy(section: Value) -> Proxy:
    readers = {
        "header": lambda value: _word(value, "[a-z0-9_-]+", "a header's name, like X-Forwarded-Email"),
        "addresses": lambda value: tuple(map(_network, value.items())),
        "domain": lambda value: _word(value, _HOST, "the domain of people's email addresses, like example.org"),
    }
    return Proxy(**section.fields(readers, required=("header", "addresses")))


def _network(value: Value) -> IPv4Network | IPv6Network:
    try:
        network = ip_network(value.text(), strict=False)
    except ValueError:
        raise value.expected("an address like 10.0.0.5, or a network like 10.0.0.0/28") from None
    if not network.prefixlen:
        raise value.error(f"{network} would let anyone sign in as anyone: give the proxy's own addresses")
    return network


def _word(value: Value, pattern: str, what: str) -> str:
    if not re.fullmatch(pattern, word := value.text().lower()):
        raise value.expected(what)
    return word
