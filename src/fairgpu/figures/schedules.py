"""Lays out the schedules of a what-if side by side, for the terminal and the dashboard alike."""

from collections.abc import Sequence
from typing import Literal

from fairgpu.units import SECOND, amount, format_duration, percentage
from fairgpu.wire import Schedule, Waits


def headlines(schedules: Sequence[Schedule]) -> list[list[str]]:
    """Each row has the name of a figure, and its value in each schedule."""
    columns = [
        {
            "Delivered, of what was owed": percentage(each["delivered"]),
            "Delivered, worst budget": percentage(each["delivered_worst"]),
            "Median wait": _time(each["wait"].get("all"), "p50"),
            "90% wait": _time(each["wait"].get("all"), "p90"),
            "90% wait, debug jobs": _time(each["wait"].get("debug"), "p90"),
            "Longest wait": _time(each["wait"].get("all"), "max"),
            "90% time to finish": _time(each["finish"], "p90"),
            "Occupancy": percentage(each["occupancy"]),
            "Goodput": percentage(each["goodput"]),
            "Preemptions": f"{each['preemptions']:,}",
            "Jobs that lost work": f"{each['jobs_that_lost_work']:,}",
            "GPU-hours lost": amount(each["lost_gpu_hours"]),
        }
        for each in schedules
    ]
    return [[name, *(column[name] for column in columns)] for name in columns[0]]


def teams(schedules: Sequence[Schedule]) -> list[list[str]]:
    """Each row has a team that had work, the name of a figure, and its value in each schedule."""
    rows = []
    for path in schedules[0]["teams"]:
        lots = [each["teams"][path] for each in schedules]
        if any(lot["owed"] or lot["wait"] for lot in lots):
            parts = ("-" if lot["delivered"] is None else percentage(lot["delivered"]) for lot in lots)
            rows.append([path, "Delivered", *parts])
            rows.append(["", "90% wait", *(_time(lot["wait"], "p90") for lot in lots)])
            if any(lot["lost_gpu_hours"] for lot in lots):
                rows.append(["", "GPU-hours lost", *(amount(lot["lost_gpu_hours"]) for lot in lots)])
    return rows


def _time(waits: Waits | None, part: Literal["p50", "p90", "max"]) -> str:
    return format_duration(waits[part] * SECOND) if waits else "-"
