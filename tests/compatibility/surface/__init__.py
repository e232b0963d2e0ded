"""The public surface as lines of text, one fact to a line, so that an addition never alters a line.

A line `X requires Y` is the one kind that takes something away: it may go, but it may not come once X is released.
"""

from pathlib import Path

from tests.compatibility.surface import api, commands, files, python, running

RELEASED = Path(__file__).parents[1] / "released"
RECORD = "make record-surface"
PARTS = {
    "api": api.facts,
    "commands": commands.facts,
    "environment": running.environment,
    "files": files.facts,
    "metrics": running.metrics,
    "python": python.facts,
}


def recorded(part, folder=RELEASED):
    file = folder / f"{part}.txt"
    return set(file.read_text().splitlines()) if file.exists() else set()


def breaks(released, today):
    """What would fail someone who relies on the released lines."""
    gone = [f"gone or changed: {line}" for line in released - today if " requires " not in line]
    stricter = [line for line in today - released if " requires " in line and line.split(" requires ")[0] in released]
    return sorted(gone) + sorted(f"newly required: {line}" for line in stricter)


def complaint(part, released, today):
    if broken := breaks(released, today):
        advice = "A released name must keep working: put it back, and add the new one beside it"
        return "\n  ".join([f"{advice} (docs/contributing.md). In {part}.txt:", *broken])
    if added := sorted(today - released):
        return "\n  ".join([f"This is new in {part}.txt. If it is meant to last, record it with `{RECORD}`:", *added])
    return None


def record(today, folder=RELEASED):
    """Add the new lines of each part. If any part is broken, nothing is written."""
    released = {part: recorded(part, folder) for part in today}
    if broken := [part for part in today if breaks(released[part], today[part])]:
        raise SystemExit("\n".join(complaint(part, released[part], today[part]) for part in broken))
    folder.mkdir(exist_ok=True)
    for part, lines in today.items():
        (folder / f"{part}.txt").write_text("".join(f"{line}\n" for line in sorted(lines | released[part])))
        print(f"{part}.txt: {len(lines - released[part])} new lines")
