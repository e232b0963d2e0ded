"""Adds up the work that an import skipped or guessed, and refuses to lose much of it."""

from collections.abc import Iterable
from math import ceil
from typing import Any

from fairgpu.errors import BadInput
from fairgpu.importers.importing import Imported
from fairgpu.importers.records import LOST, NEVER_STARTED, TOO_LARGE, Source, Tally
from fairgpu.units import HOUR, amount, count, percentage


class Losses:
    """`skipped` and `adjusted` have an entry for each file and reason, in the form that --json prints."""

    def __init__(self, imported: Imported) -> None:
        sources, jobs = imported.sources, imported.scenario.jobs
        self.skipped = [_entry(source, *each) for source in sources for each in source.skipped.items()]
        self.adjusted = [_entry(source, *each) for source in sources for each in source.adjusted.items()]
        self._lost = [each for each in self.skipped if each["reason"] in LOST and _matters(each)]
        self._kept = sum(job.nodes * job.gpus * job.duration for job in jobs) / HOUR
        hours, unknown = (sum(entry[key] for entry in self._lost) for key in ("gpu_hours", "unknown_rows"))
        known = len(jobs) + sum(entry["count"] for entry in self._lost) - unknown
        # A row whose hours cannot be known is taken to hold as many as the average of the others.
        kept = (self._kept / (self._kept + hours) if hours else 1) * (known / (known + unknown) if unknown else 1)
        self.share: float = round(1 - kept, 6)

    def check(self, most: int) -> None:
        """Refuses the import if it lost more than this percentage of the GPU-hours."""
        if self.share <= most / 100:
            return
        too_large = any(entry["reason"] == TOO_LARGE for entry in self._lost)
        remedy = "Correct these rows" + (" or give a larger cluster" if too_large else "")
        raise BadInput(
            "\n".join(
                [
                    f"{self._summary()}, and the limit is {most}%:",
                    *(f"  {describe(entry)}" for entry in self._lost),
                    f"{remedy}. To import without them, add --max-skipped {min(ceil(self.share * 100 + 1e-6), 100)}",
                ]
            )
        )

    def warnings(self) -> Iterable[str]:
        if self._lost:
            yield f"{self._summary()}."
        for verb, entries in {"skipped": filter(_matters, self.skipped), "adjusted": self.adjusted}.items():
            yield from (f"{verb} {_size(entry)}: {entry['reason']} ({entry['path']})." for entry in entries)

    def _summary(self) -> str:
        guess = any(entry["unknown_rows"] for entry in self._lost)
        return f"skipped rows hold {'about ' * guess}{percentage(self.share)} of the history's GPU-hours"


def describe(entry: dict[str, Any]) -> str:
    lines = ", ".join(map(str, entry["lines"])) + (", ..." if entry["count"] > len(entry["lines"]) else "")
    where = f"{entry['path']}, line{'s' if entry['count'] > 1 else ''} {lines}"
    example = f" On line {entry['lines'][0]}, {entry['example']}." if entry["example"] else ""
    return f"{_size(entry)}: {entry['reason']} ({where}).{example}"


def _entry(source: Source, reason: str, rows: Tally) -> dict[str, Any]:
    return {
        "path": str(source.path),
        "reason": reason,
        "count": rows.count,
        "gpu_hours": round(rows.work / HOUR, 9),
        "unknown_rows": rows.unknown,
        "lines": rows.lines,
        "example": rows.example,
    }


def _matters(entry: dict[str, Any]) -> bool:
    return bool(entry["gpu_hours"] or entry["unknown_rows"] or entry["reason"] == NEVER_STARTED)


def _size(entry: dict[str, Any]) -> str:
    rows, hours, unknown = count(entry["count"], "row"), amount(entry["gpu_hours"]), entry["unknown_rows"]
    if unknown == entry["count"]:
        return f"{rows} of unknown GPU-hours"
    if not entry["gpu_hours"] and not unknown:
        return rows
    return f"{rows} of {hours} GPU-hour{'s' * (hours != '1')}" + (f", not counting {unknown:,} unknown" * bool(unknown))
