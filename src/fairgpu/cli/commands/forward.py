"""`fairgpu forward`."""

from __future__ import annotations

import errno
import signal
import socket
import threading
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import click

from fairgpu.cli import describe
from fairgpu.cli.following import Commentary, tell_outage
from fairgpu.cli.params import JOB, json_option, live_job
from fairgpu.cli.text import print_json, say, tell, wants_json
from fairgpu.client import Client
from fairgpu.client.transport import Transport, until_answered
from fairgpu.client.watch import REFRESH, get_job
from fairgpu.errors import BadInput, FairgpuError

if TYPE_CHECKING:
    from fairgpu.wire import Job


@click.command()
@click.argument("id", type=JOB, shell_complete=live_job)
@click.argument("port", type=click.IntRange(1, 65535))
@click.argument("local_port", type=click.IntRange(0, 65535), required=False)
@json_option
def forward(id: int | str, port: int, local_port: int | None) -> None:
    """Forward a port to a job, as for Jupyter or TensorBoard.

    It listens on 127.0.0.1 and passes each connection to PORT in your job. LOCAL_PORT defaults to PORT, or else to any
    free port. It follows requeues, until the job ends or you press Ctrl-C. Other users of this machine can
    connect too, so leave Jupyter's token on.

    \b
    Examples:
      fairgpu forward 7 8888
      fairgpu forward 7 6006 16006
    """
    from fairgpu.client.sockets import Tunnel, open_socket

    client, transport = Client(), Transport()
    job = client.job(id)
    if job["tasks"]:
        raise BadInput(f"{id} is an array: name one of its tasks, as `fairgpu show {id}` lists them")
    if job["user"] != client.info()["user"]:
        open_socket(transport, f"/jobs/{job['id']:d}/ports/{port}").close()  # The server's refusal has the remedy.
    if job["ended"]:
        raise FairgpuError(f"job {id} has ended ({job['state']}), so nothing listens there")
    # If the job runs on this machine, listening on PORT would keep the job's own program from using it.
    shares_ports = any(node["name"] == socket.gethostname() for node in client.nodes())
    listener = _listen(local_port, None if shares_ports else port)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    if wants_json():
        print_json({"id": job["id"], "port": port, "url": url})
    else:
        say(url)
    tell(f"Forwarding that to port {port} of job {id}. Ctrl-C stops.", "cyan")
    tunnel = Tunnel(transport, job["id"], port, lambda problem: tell(f"Cannot forward: {problem}", "yellow"))
    threading.Thread(target=tunnel.serve, args=(listener,), daemon=True).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        tell(describe.ending(_follow(transport, job)))


def _listen(asked: int | None, preferred: int | None) -> socket.socket:
    if asked is None and preferred:
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", preferred))
    try:
        return socket.create_server(("127.0.0.1", asked or 0))
    except OSError as error:
        cause = "it is in use" if error.errno == errno.EADDRINUSE else "it is not allowed"
        raise FairgpuError(f"cannot listen on port {asked}: {cause}. Choose another, or leave it out") from None


def _follow(transport: Transport, job: Job) -> Job:
    commentary, number = Commentary(len(job["attempts"])), max(len(job["attempts"]), 1)
    while not job["ended"]:
        commentary.before(job, number)
        over = number <= len(job["attempts"]) and bool(job["attempts"][number - 1]["end"])
        commentary.after(job, number, over)
        if over:
            number += 1
        else:
            job = until_answered(partial(get_job, transport, job["id"], REFRESH), tell=tell_outage)
    return job
