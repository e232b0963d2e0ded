"""The calls behind `fairgpu slurm`. They only tell the server, and the commands change Slurm itself."""

from typing import cast
from urllib.parse import quote

from fairgpu.client.transport import Transport
from fairgpu.wire import Slurm


def status(server: Transport) -> Slurm:
    return cast("Slurm", server.call("GET", "/slurm", has="governed"))


def set_governed(server: Transport, partition: str, governed: bool) -> None:
    server.call("PUT" if governed else "DELETE", f"/slurm/governed/{quote(partition, safe='')}", has="governed")
