"""`fairgpu slurm`. These commands change Slurm with the rights of whoever runs them."""

import os
import pwd
import re
import socket
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fairgpu import wire
from fairgpu.cli.params import DURATION, json_option, parsed
from fairgpu.cli.text import exit_if_json, paragraph, print_json, say, tell, wants_json
from fairgpu.client import Client
from fairgpu.client import slurm as calls
from fairgpu.client.transport import Transport
from fairgpu.errors import BadInput, FairgpuError, Forbidden, Unavailable

if TYPE_CHECKING:
    from fairgpu.executors.slurm.records import Cluster
    from fairgpu.executors.slurm.setup.govern import Plan


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", text, re.ASCII) or text.upper() == "DEFAULT":
        raise BadInput(f"{text[:40]!r} cannot be a name in slurm.conf: use letters, digits, '.', '_' and '-'")
    return text


NAME = parsed("name", _name)


@click.group()
def slurm() -> None:
    """Govern or release a partition of Slurm, or set Slurm up.

    `fairgpu doctor` shows which partitions are governed, and which are only watched.

    \b
    Examples:
      sudo fairgpu slurm govern h100
      sudo fairgpu slurm release h100
    """


@slurm.command()
@click.argument("partition")
@click.option("--yes", is_flag=True, help="Make the changes without asking.")
@json_option
def govern(partition: str, yes: bool) -> None:
    """Let fairgpu decide what starts and stops in a partition.

    It shows the changes to slurm.conf first, and asks. Run it on Slurm's controller, while `fairgpu serve --slurm` is
    running. Run it again after changing the partition's line.

    \b
    Examples:
      sudo fairgpu slurm govern h100
    """
    from fairgpu.executors.slurm.reading import read_cluster
    from fairgpu.executors.slurm.setup import controller
    from fairgpu.executors.slurm.setup.govern import Plan

    status, cluster = _ready_server(), read_cluster()
    controller.check_name(partition, cluster.partitions)
    _check_rights(status, cluster)
    plan = Plan(cluster, partition)
    warnings = plan.warnings(status["governed"])
    was_governed = partition in status["governed"] and not plan.commands
    report = {
        "partition": partition,
        "twin": plan.twin,
        "diff": plan.diff,
        "commands": plan.commands,
        "effects": plan.effects,
        "warnings": [warning._asdict() for warning in warnings],
        "way_back": f"fairgpu slurm release {partition}",
        "governed": was_governed,
        "changed": False,
    }
    if not wants_json():
        if not was_governed:
            _show(plan)
        for warning in warnings:
            paragraph(" ".join(warning), lead="Warning: ")
    try:
        if not was_governed:
            plan.check()
            _confirm(partition, yes)
            plan.apply(lambda: calls.set_governed(Transport(), partition, True))
            report |= {"governed": True, "changed": True, "backups": list(map(str, plan.backups))}
    finally:
        if wants_json():
            print_json(report)
    if not wants_json():
        say(f"fairgpu {'already' if was_governed else 'now'} governs {partition}.", "green")
        for backup in plan.backups:
            say(f"The old file is kept as {backup}. Copy the new one to any machine that has its own.")


def _ready_server() -> wire.Slurm:
    try:
        status = calls.status(Transport())
    except Unavailable as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise Unavailable(
            f"{cause}, and no job would start without one.\nStart `fairgpu serve --slurm` first."
        ) from None
    if status["cluster"] is None:
        raise FairgpuError("the server does not follow Slurm: start it with `fairgpu serve --slurm`")
    if not Client().info()["admin"]:
        raise Forbidden("only an administrator can govern a partition: run this as root, or as the server's user")
    return status


def _check_rights(status: wire.Slurm, cluster: "Cluster") -> None:
    from fairgpu.executors.slurm.setup import controller

    if status["cluster"] != (ours := cluster.config["ClusterName"]):
        raise FairgpuError(f"the server follows the cluster {status['cluster']}, but this machine reaches {ours}")
    for who, user in (("the server", status["account"]), ("this command", pwd.getpwuid(os.geteuid()).pw_name)):
        if not controller.may_govern(user, cluster.config):
            remedy = controller.how_to_get_rights(user, cluster.config)
            raise Forbidden(f"{who} runs as {user}, whom Slurm does not let change partitions.\n{remedy}.")


def _show(plan: "Plan") -> None:
    _show_diff(plan.diff)
    for command in plan.commands:
        say(f"$ {' '.join(command)}")
    say()
    for effect in plan.effects:
        paragraph(effect, lead="- ")
    paragraph(f"The way back is `fairgpu slurm release {plan.name}`, even with the server down.", lead="- ")
    say()


def _show_diff(diff: list[str]) -> None:
    for line in diff:
        say(line.expandtabs(), {"+": "green", "-": "red"}.get(line[0]))


def _confirm(partition: str, yes: bool) -> None:
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()) or wants_json():
        raise BadInput("nothing changed. To make these changes, add --yes")
    with suppress(click.Abort):
        if click.confirm(f"Govern {partition}?", err=True):
            return
    raise FairgpuError("nothing changed")


@slurm.command()
@click.argument("partition", required=False)
@click.option("--all", "every", is_flag=True, help="Release every governed partition.")
@click.option("--if-down-for", type=DURATION, help="Wait this long for the server, and do nothing if it answers.")
@json_option
def release(partition: str | None, every: bool, if_down_for: float | None) -> None:
    """Hand a partition back to Slurm, with no job lost.

    It works with the server down. Running jobs carry on, and waiting ones start in Slurm's own order.

    \b
    Examples:
      sudo fairgpu slurm release h100
      sudo fairgpu slurm release --all --if-down-for 30m
    """
    if every == (partition is not None):
        raise BadInput("name a partition, or give --all")
    if if_down_for is not None and _server_answers(within=if_down_for):
        exit_if_json([])
        say("The server answers, so nothing changed.")
        return
    from fairgpu.executors.slurm.reading import read_cluster, read_partitions
    from fairgpu.executors.slurm.records import twin_of
    from fairgpu.executors.slurm.setup import controller
    from fairgpu.executors.slurm.setup.release import release

    known = read_partitions()
    if partition is not None:
        controller.check_name(partition, known)
    names = [name for name in known if name == partition or (every and twin_of(name) in known)]
    results = [release(read_cluster(), name) for name in names]
    with suppress(FairgpuError):  # A server that is not told leaves an open partition alone all the same.
        for name in names:
            calls.set_governed(Transport(), name, False)
    if wants_json():
        print_json([asdict(result) for result in results] if every else asdict(results[0]))
    else:
        for result in results:
            _show_diff(result.diff)
            for line in [*(result.done or [f"{result.partition} is not governed."]), *result.notes]:
                paragraph(line)
        if not results:
            tell("No partition is governed.")
    if problems := [problem for result in results for problem in result.problems]:
        raise FairgpuError("\n".join(["the release is not complete, and is safe to repeat.", *problems]))


def _server_answers(within: float) -> bool:
    deadline = time.monotonic() + within
    while True:
        with suppress(Unavailable):
            Client().nodes()  # This passes through the scheduler's thread, so it fails if that hangs.
            return True
        if (left := deadline - time.monotonic()) <= 0:
            return False
        time.sleep(min(left, 5))


@slurm.command()
@click.option("--head", type=NAME, metavar="HOST", help="The controller's host name. Default: this machine's.")
@click.option("--cluster", type=NAME, default="lab", show_default=True, help="The cluster's name.")
@click.option("--partition", type=NAME, default="gpu", show_default=True, help="The partition's name.")
@click.option(
    "--root",
    type=click.Path(path_type=Path, file_okay=False, readable=False),
    default="/",
    metavar="FOLDER",
    help="Write below this folder, and not to /etc itself.",
)
@click.option("--overwrite", is_flag=True, help="Replace files that differ, and keep a copy of each.")
@json_option
def configure(head: str | None, cluster: str, partition: str, root: Path, overwrite: bool) -> None:
    """Write the configuration for a new cluster of GPU servers.

    Run it on the machine that will be the controller. Every machine needs Debian 13's Slurm, the same users and shared
    homes. It starts nothing, and prints the remaining steps.

    \b
    Examples:
      sudo fairgpu slurm configure
      fairgpu slurm configure --head gpu1 --root draft
    """
    from fairgpu.executors.slurm.setup import bare

    head = head or socket.gethostname().partition(".")[0]
    files = bare.write(root, bare.texts(head, cluster.lower(), partition), overwrite)
    restart = "systemctl daemon-reload && systemctl enable {0} && systemctl restart {0}"
    steps = [
        f"On {head}: {restart.format('slurmctld fairgpu')}",
        f"For each other GPU server: tar -C {root} -c {bare.KEY} {bare.SLURMD} | ssh root@SERVER tar -C / -x",
        f"On each GPU server: {restart.format('slurmd')}",
        f"On {head}, once `sinfo` shows them all: fairgpu slurm govern {partition}",
    ]
    exit_if_json({"files": files, "steps": steps})
    for path, outcome in files.items():
        say(f"{path}: {outcome}")
    say()
    say("Next, as root:")
    for number, step in enumerate(steps, 1):
        say(f"{number}. {step}")
