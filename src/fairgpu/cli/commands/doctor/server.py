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


def reachable(it: Installation) -> Verdicts:
    if it.error:
        yield from_error(it.error, "Check FAIRGPU_HOME, or FAIRGPU_URL and FAIRGPU_TOKEN, and the server's log.")
    elif it.info:
        role = "an administrator" if it.info["admin"] else "a user"
        yield ok(f"It answers at {it.address}, and knows you as {it.info['user']}, {role}.")


def version(it: Installation) -> Verdicts:
    if it.info and it.info["version"] != __version__:
        yield problem(
            f"The server is fairgpu {it.info['version']}, and this command is {__version__}.",
            "Install the same release for both, and restart the server. Running jobs carry on.",
        )
    elif it.info:
        yield ok(f"Both this command and the server are fairgpu {__version__}.")


def clock(it: Installation) -> Verdicts:
    if not it.info or "time" not in it.info:
        return
    theirs = datetime.fromisoformat(it.info["time"]).timestamp()
    if (skew := max(theirs - it.answered_at, it.asked_at - theirs)) > MAX_SKEW:
        yield warning(
            f"The server's time is {duration(skew)} {'ahead of' if theirs > it.asked_at else 'behind'} this machine's, "
            "and so is every time that it shows. Protection and usage are not affected.",
            "Keep the clocks set, as with `timedatectl set-ntp true`. A server takes up a new date at its next reboot.",
        )
    yield ok("The server's time agrees with this machine's.")


def account(it: Installation) -> Verdicts:
    if not it.info or not it.home:
        return
    if not it.multi_user:
        if it.home.stat().st_uid == 0 and not it.on_kubernetes:
            yield warning(
                "The server runs as root, and so does every job.",
                "Start it as an ordinary user, or with --multi-user.",
            )
    elif not it.info["admin"]:
        try:
            launcher.account(it.info["user"], it.home.stat().st_uid)
        except launcher.NoAccount as error:
            yield problem(f"You cannot run jobs: {error}.", "Submit from an account of your own.")
        yield ok(f"Your jobs run as {it.info['user']}.")


def budget(it: Installation) -> Verdicts:
    if not it.client or not it.info:
        return
    if it.multi_user and it.info["user"] in ("root", SERVER_ACCOUNT):  # they cannot submit
        return
    user, budgets = it.info["user"], it.client.budgets()
    own, anyones = [], []
    for leaf in (each["path"] for each in budgets if each["leaf"]):
        lineage = [each for each in budgets if f"{leaf}/".startswith(f"{each['path']}/")]
        if any(user in each["members"] + each["managers"] for each in lineage):
            own.append(leaf)
        elif not any(each["members"] for each in lineage):
            anyones.append(leaf)
    if usable := own + anyones:
        yield ok(f"You may spend {_some(usable)}.")
    elif it.info["admin"]:
        yield ok("You are a member of none, and as an administrator may spend any.")
    else:
        yield problem(
            f"{user} is a member of no budget, and none is open to all, so no job of yours would be accepted.",
            "Ask a manager to add you. `fairgpu budget list --json` names the managers.",
        )


def minimums(it: Installation) -> Verdicts:
    """It checks the budgets in force, and the file's."""
    from fairgpu.config import load_config
    from fairgpu.config.minimums import weak_minimums
    from fairgpu.core.budgets import Budget, BudgetTree

    trees = []
    if it.client:
        budgets = it.client.budgets()
        trees.append(BudgetTree(Budget(b["path"], 1, min_gpus=int(b["limits"].get("min_gpus", 0))) for b in budgets))
    if it.config:
        with suppress(BadInput):  # The check of the file reports that.
            trees += filter(None, [load_config(it.config).budgets])
    for message in dict.fromkeys(message for tree in trees for message in weak_minimums(tree)):
        yield warning(message, "Run `fairgpu budget set PATH --min-gpus N`, and make any configuration file agree.")


def nodes(it: Installation) -> Verdicts:
    if not it.client:
        return
    every = it.client.nodes()
    out = [f"{node['name']} ({node['state']})" for node in every if node["state"] != "ready"]
    remedy = "`fairgpu node list` says why. `fairgpu node resume NAME` ends a drain."
    if len(out) == len(every):
        yield problem(f"No node takes new jobs: {_some(out) or 'there are none'}.", remedy)
    elif out:
        yield warning(f"Some nodes take no new jobs: {_some(out)}.", remedy)
    yield ok(f"{count(len(every), 'node')} with {count(sum(node['gpus'] for node in every), 'GPU')}, ready.")


def config(it: Installation) -> Verdicts:
    if it.config is None:
        return
    from fairgpu.config import parse_config
    from fairgpu.config.document import MAX_BYTES
    from fairgpu.files import read_text
    from fairgpu.health.commands import find_programs

    if it.config.exists() and not os.access(it.config, os.R_OK):
        raise PermissionError(0, "", it.config)
    try:
        settings = parse_config(text := read_text(it.config, MAX_BYTES), str(it.config))
        if it.home:
            find_programs(settings.health)
    except BadInput as error:
        yield problem(str(error), "Mend the file, or the server will not start with it.")
        return
    if settings.budgets and it.client and it.info:
        if not it.info["admin"]:
            yield skipped(f"{it.config} is valid. An administrator can compare its budgets with the server's.")
        elif drift := it.client.apply_budgets(text, filename=str(it.config), dry_run=True)["changes"]:
            yield warning(
                f"The budgets in force are not those of {it.config}. The file would change: {_some(drift)}.",
                f"Bring the file up to date, or run `fairgpu budget apply {it.config}`.",
            )
    yield ok(f"{it.config} is valid.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
