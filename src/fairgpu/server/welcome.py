"""The first lines that a Slurm server logs: what it does, and what to try next."""

import logging
from pathlib import Path

from fairgpu.client.address import SYSTEM_HOME
from fairgpu.executors.slurm.status import Status

log = logging.getLogger("fairgpu")


def welcome(status: Status, home: Path, has_port: bool) -> None:
    for sentence in status.summary():
        log.info(sentence)
    dashboard = "`fairgpu open`" if has_port else "a restart with --port 8080, and then `fairgpu open`,"
    log.info(f"Try `fairgpu report --by user`, `fairgpu idle` and `fairgpu what-if`; {dashboard} shows the dashboard.")
    if str(home) != SYSTEM_HOME:
        log.info(f"Other users need FAIRGPU_HOME={home} and a way through the folders above it, or else the port.")
    if not status.governed:
        log.info("`fairgpu slurm govern PARTITION` shows what governing would change, and asks first.")
