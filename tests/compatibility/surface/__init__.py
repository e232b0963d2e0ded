"""The public surface as lines of text, one fact to a line. released/ holds the lines of the last release.

A line `X requires Y` is the one kind that restricts users: its removal breaks nothing, and its addition breaks X.
"""

import re
from pathlib import Path

from tests.compatibility.surface import api, commands, files, python, running

RELEASED = Path(__file__).parents[1] / "released"
CHANGELOG = Path(__file__).parents[3] / "CHANGELOG.md"
PARTS = {
    "api": api.facts,
    "commands": commands.facts,
    "environment": running.environment,
    "files": files.facts,
    "metrics": running.metrics,
    "python": python.facts,
}
_KIND = re.compile(r"^(configuration|scenario|job file|fairgpu knows|a [\w ]+ sees) ")
_FACT = re.compile(r" (?:is|takes|=|may be|returns|repeats|has the label)(?: |$)")


def recorded(part):
    return set((RELEASED / f"{part}.txt").read_text().splitlines())


def name_in(line):
    """What a line is about, as an upgrade step would write it: `Node.free_gpus` for `Node.free_gpus is number`."""
    return _FACT.split(_KIND.sub("", line))[0].replace(" requires ", " ")


def unexplained_breaks(released, today, changelog):
    """The changes that would fail a user of the last release, and that no upgrade step names."""
    gone = {line for line in released - today if " requires " not in line}
    stricter = {line for line in today - released if " requires " in line and line.split(" requires ")[0] in released}
    named = _named_in_upgrade_steps(changelog)
    # The step for a command, class or section that is gone altogether also covers its options, fields and keys.
    removed = named & {name_in(line) for line in gone} - {name_in(line) for line in today}
    inside_removed = tuple(name + mark for name in removed for mark in " .([")
    return [
        f"{'gone or changed' if line in gone else 'newly required'}: {line}"
        for line in sorted(gone | stricter)
        if name_in(line) not in named and not name_in(line).startswith(inside_removed)
    ]


def _named_in_upgrade_steps(changelog):
    unreleased = "".join(re.findall(r"^## Unreleased\n(.*?)(?=^## |\Z)", changelog, re.MULTILINE | re.DOTALL))
    steps = "".join(re.findall(r"^### To upgrade(.*?)(?=^### |\Z)", unreleased, re.MULTILINE | re.DOTALL))
    return {" ".join(name.split()) for name in re.findall(r"`([^`]+)`", steps)}


def record():
    for part, facts in PARTS.items():
        (RELEASED / f"{part}.txt").write_text("".join(f"{line}\n" for line in sorted(set(facts()))))
