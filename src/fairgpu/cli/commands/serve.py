"""`fairgpu serve`. It imports the server only after a multi-user start has given up root."""

import os
from pathlib import Path
from typing import Any

import click

from fairgpu.client.address import SYSTEM_HOME, default_home, home_on_slurm
from fairgpu.errors import BadInput

FILE = click.Path(path_type=Path, readable=False)


@click.command()
@click.option("--config", type=FILE, metavar="FILE", help="Budgets and policy.")
@click.option("--gpus", metavar="LIST", help="Manage only these GPUs: indices as in nvidia-smi, or UUIDs.")
@click.option("--fake-gpus", type=int, metavar="N", help="Pretend that this machine has N GPUs.")
@click.option("--multi-user", is_flag=True, help="Run each job as its submitter. Start it as root.")
@click.option("--share-account", is_flag=True, help="Let other people's tokens run jobs as you, with your files.")
@click.option("--kubeconfig", type=FILE, metavar="FILE", help="Schedule this Kubernetes cluster, not this machine.")
@click.option("--slurm", is_flag=True, help="Follow the Slurm cluster that this machine reaches, and change nothing.")
@click.option("--database", metavar="URL", help="Use PostgreSQL. Set FAIRGPU_DATABASE instead to hide the password.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="PORT", help="Also serve on TCP, to token holders.")
@click.option("--host", metavar="ADDRESS", help="The address to listen on. Default: 127.0.0.1.")
@click.option("--tls-cert", type=FILE, metavar="FILE", help="The port's certificate chain, in PEM.")
@click.option("--tls-key", type=FILE, metavar="FILE", help="The private key, if --tls-cert lacks it.")
@click.option("--behind-tls-proxy", is_flag=True, help="Allow a --host beyond loopback without TLS.")
@click.option("--abandon", is_flag=True, help="Count jobs that ran on another machine or cluster as lost.")
def serve(
    multi_user: bool,
    database: str | None,
    port: int | None,
    host: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    behind_tls_proxy: bool,
    **options: Any,
) -> None:
    """Run the scheduler in the foreground.

    With no options it schedules this machine's GPUs under one open budget called `default`. State is kept in
    FAIRGPU_HOME. Stopping the server leaves running jobs alone, and it finds them again when it restarts.
    A second server on the same PostgreSQL database is a standby.

    \b
    Examples:
      fairgpu serve
      fairgpu serve --config budgets.yaml --port 8080
      fairgpu serve --gpus 2,3
      fairgpu serve --fake-gpus 8
      sudo fairgpu serve --multi-user
      fairgpu serve --slurm
      fairgpu serve --kubeconfig k8s.yaml --database postgresql://db/fairgpu
    """
    if port is None and (host is not None or tls_cert or behind_tls_proxy):
        raise BadInput("--host, --tls-cert and --behind-tls-proxy are about the port: add --port")
    if tls_key and not tls_cert:
        raise BadInput("--tls-key needs --tls-cert")
    not_for_slurm = {
        "--multi-user": multi_user,
        "--share-account": options["share_account"],
        "--fake-gpus": options["fake_gpus"] is not None,
        "--kubeconfig": options["kubeconfig"],
    }
    if options["slurm"] and (flag := next((flag for flag, given in not_for_slurm.items() if given), None)):
        raise BadInput(f"with --slurm, Slurm runs the jobs, each as its owner: leave out {flag}")
    if options["share_account"] and (multi_user or options["kubeconfig"]):
        raise BadInput(
            "--share-account is for a server whose jobs run as you: leave it out with --multi-user or --kubeconfig"
        )
    inherited = os.environ.pop("FAIRGPU_DATABASE", None)  # Nothing that the server starts may inherit the password.
    database = inherited if database is None else database
    if database == "":  # A secret that failed to load must not start a second scheduler, on an empty SQLite file.
        raise BadInput("--database or FAIRGPU_DATABASE is empty: give a URL, or leave it out to use SQLite")

    home, launcher, kernel_log = Path(default_home()), None, None
    if options["slurm"]:
        home = Path(home_on_slurm())
    if multi_user:
        if options["kubeconfig"]:
            raise BadInput("--multi-user is for this machine and --kubeconfig for a cluster: give one or the other")
        from fairgpu.cli.as_root import start_launcher_and_give_up_root
        from fairgpu.telemetry.kernel_log import KernelLog

        home = home if os.environ.get("FAIRGPU_HOME") else Path(SYSTEM_HOME)
        kernel_log = KernelLog() if options["fake_gpus"] is None else None
        launcher = start_launcher_and_give_up_root(home)

    from fairgpu.server.port import Port
    from fairgpu.server.serve import Options, serve

    tcp = None if port is None else Port(port, host or "127.0.0.1", tls_cert, tls_key, behind_tls_proxy)
    serve(Options(home=home, database=database, port=tcp, launcher=launcher, kernel_log=kernel_log, **options))
