"""The `webhooks` section: which hosts the server may call for a job."""

import re
from dataclasses import dataclass

from fairgpu.errors import BadInput
from fairgpu.text import is_plain_url
from fairgpu.yaml_values import Value

# The pattern is so narrow that no two parsers of a URL could disagree about its host.
_HOST = r"(?:[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::[0-9]{1,5})?"
_USUAL_PORTS = {"http": ":80", "https": ":443"}


@dataclass(frozen=True, slots=True)
class Webhooks:
    hosts: tuple[str, ...] = ()  # A host without a port allows only the scheme's usual port.

    def check(self, url: str, *, any_host: bool) -> None:
        """The URL is a secret, so a refusal shows at most its host."""
        found = re.match(rf"(https?)://({_HOST})(?:[/?#]|$)", url.lower())
        if not found or not is_plain_url(url):
            raise BadInput("--webhook must be a URL that begins with https:// or http://, with no user name or spaces")
        usual = _USUAL_PORTS[found[1]]
        host = found[2].removesuffix(usual)
        if not any_host and host not in self.hosts and host + usual not in self.hosts:
            allowed = f"It may call {', '.join(self.hosts[:12])}. " if self.hosts else ""
            raise BadInput(
                f"this server may not call {host[:100]} for --webhook. {allowed}"
                "Ask an administrator to add the host to `webhooks.hosts` in its configuration"
            )


def read_webhooks(section: Value) -> Webhooks:
    return Webhooks(**section.fields({"hosts": lambda value: tuple(map(_host, value.items()))}))


def _host(value: Value) -> str:
    if not re.fullmatch(_HOST, host := value.text().lower()):
        raise value.error("'hosts' must be names like hooks.slack.com or chat.lab:8065, with no https://, path or *")
    return host
