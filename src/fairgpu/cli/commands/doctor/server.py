"""Checks that ask the server, wherever it is."""

import os
from contextlib import suppress
from datetime import datetime

from fairgpu._version import __version__
from fairgpu.cli.commands.doctor.installation import Installation, Verdicts, from_error, ok, problem, skipped, warning
from fairgpu.cli.text import duration
from fairgpu.client.address import SERVER_ACCOUNT
from fairgpu.errors import BadInput
from fairgpu.executors.local import launcher
from fairgpu.units import count

MAX_SKEW = 5.0


def reachable(setup: Installation) -> Verdicts:
    if setup.is_unstarted:
        yield skipped(f"None has been started in {setup.home} yet.")
    elif setup.error:
        yield from_error(setup.error, "Check FAIRGPU_HOME, or FAIRGPU_URL and FAIRGPU_TOKEN, and the server's log.")
    elif setup.info:
        role = "an administrator" if setup.info["admin"] else "a user"
        yield ok(f"It answers at {setup.address}, and knows you as {setup.info['user']}, {role}.")


def version(setup: Installation) -> Verdicts:
    if setup.info and setup.info["version"] != __version__:
        yield problem(
            f"The server is fairgpu {setup.info['version']}, and this command is {__version__}.",
            "Install the same release for both, and restart the server. Running jobs carry on.",
        )
    elif setup.info:
        yield ok(f"Both this command and the server are fairgpu {__version__}.")


def clock(setup: Installation) -> Verdicts:
    if not setup.info:
        return
    theirs = datetime.fromisoformat(setup.info["time"]).timestamp()
    if (skew := max(theirs - setup.answered_at, setup.asked_at - theirs)) > MAX_SKEW:
        side = "ahead of" if theirs > setup.asked_at else "behind"
        yield warning(
            f"The server's time is {duration(skew)} {side} this machine's, "
            "and so is every time that it shows. Protection and usage are not affected.",
            "Keep the clocks set, as with `timedatectl set-ntp true`. A server takes up a new date at its next reboot.",
        )
    yield ok("The server's time agrees with this machine's.")


def account(setup: Installation) -> Verdicts:
    if not setup.info or not setup.home:
        return
    if not setup.multi_user:
        if setup.home.stat().st_uid == 0 and setup.runs_jobs_here:
            yield warning(
                "The server runs as root, and so does every job.",
                "Start it as an ordinary user, or with --multi-user.",
            )
    elif not setup.info["admin"]:
        try:
            launcher.account(setup.info["user"], setup.home.stat().st_uid)
        except launcher.NoAccount as error:
            yield problem(f"You cannot run jobs: {error}.", "Submit from an account of your own.")
        yield ok(f"Your jobs run as {setup.info['user']}.")


def budget(setup: Installation) -> Verdicts:
    if not setup.client or not setup.info:
        return
    if setup.multi_user and setup.info["user"] in ("root", SERVER_ACCOUNT):  # These accounts cannot submit jobs.
        return
    user, budgets = setup.info["user"], setup.client.budgets()
    own, anyones = [], []
    for leaf in (each["path"] for each in budgets if each["leaf"]):
        lineage = [each for each in budgets if f"{leaf}/".startswith(f"{each['path']}/")]
        if any(user in each["members"] + each["managers"] for each in lineage):
            own.append(leaf)
        elif not any(each["members"] for each in lineage):
            anyones.append(leaf)
    if usable := own + anyones:
        yield ok(f"You may spend {_some(usable)}.")
    elif setup.info["admin"]:
        yield ok("You are a member of none, and as an administrator may spend any.")
    else:
        yield problem(
            f"{user} is a member of no budget, and none is open to all, so no job of yours would be accepted.",
            "Ask a manager to add you. `fairgpu budget list --json` names the managers.",
        )


def minimums(setup: Installation) -> Verdicts:
    """Look for a `min_gpus` that does not cover those below it, both in the budgets in force and in the file's."""
    from fairgpu.budgets.settings import weak_minimums
    from fairgpu.config import load_config
    from fairgpu.core.budgets import Budget, BudgetTree

    trees = []
    if setup.client:
        budgets = setup.client.budgets()
        trees.append(BudgetTree(Budget(b["path"], 1, min_gpus=int(b["limits"].get("min_gpus", 0))) for b in budgets))
    if setup.config:
        with suppress(BadInput):  # The check of the file reports that.
            trees += filter(None, [load_config(setup.config).budgets])
    for message in dict.fromkeys(message for tree in trees for message in weak_minimums(tree)):
        yield warning(message, "Run `fairgpu budget set PATH --min-gpus N`, and make any configuration file agree.")


def nodes(setup: Installation) -> Verdicts:
    if not setup.client:
        return
    every = setup.client.nodes()
    out = [f"{node['name']} ({node['state']})" for node in every if node["state"] != "ready"]
    remedy = "`fairgpu node list` says why. `fairgpu node resume NAME` ends a drain."
    if len(out) == len(every):
        yield problem(f"No node takes new jobs: {_some(out) or 'there are none'}.", remedy)
    elif out:
        yield warning(f"Some nodes take no new jobs: {_some(out)}.", remedy)
    yield ok(f"{count(len(every), 'node')} with {count(sum(node['gpus'] for node in every), 'GPU')}, ready.")


def config(setup: Installation) -> Verdicts:
    if setup.config is None:
        return
    from fairgpu.config import parse_config
    from fairgpu.files import read_text
    from fairgpu.health.commands import find_programs
    from fairgpu.yaml_values import MAX_BYTES

    if setup.config.exists() and not os.access(setup.config, os.R_OK):
        raise PermissionError(0, "", setup.config)
    try:
        settings = parse_config(text := read_text(setup.config, MAX_BYTES), str(setup.config))
        if setup.home:
            find_programs(settings.health)
    except BadInput as error:
        yield problem(str(error), "Fix the file, or the server will not start with it.")
        return
    if settings.budgets and setup.client and setup.info:
        if not setup.info["admin"]:
            yield skipped(f"{setup.config} is valid. An administrator can compare its budgets with the server's.")
        elif drift := setup.client.apply_budgets(text, filename=str(setup.config), dry_run=True)["changes"]:
            yield warning(
                f"The budgets in force are not those of {setup.config}. The file would change: {_some(drift)}.",
                f"Bring the file up to date, or run `fairgpu budget apply {setup.config}`.",
            )
    yield ok(f"{setup.config} is valid.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
