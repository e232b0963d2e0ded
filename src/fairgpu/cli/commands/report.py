"""`fairgpu report`, as text or as CSV."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TextIO

import click

from fairgpu.cli.describe import SIGNAL_LABELS
from fairgpu.cli.params import any_budget, any_pool, json_option
from fairgpu.cli.standing import tell_standing
from fairgpu.cli.table import print_table
from fairgpu.cli.text import duration, exit_if_json, paragraph, print_fields, say, wants_json
from fairgpu.client import Client
from fairgpu.figures.tally import is_short, is_wasteful
from fairgpu.units import amount, percentage

if TYPE_CHECKING:
    from fairgpu.wire import Activity, BudgetFigures, Figures, Report, UserShare


UNKNOWN = "unknown"
SIGNALS = ("busy", "sm_activity", "tensor_activity")


@click.command()
@click.option("--since", metavar="WHEN", help="The start, as a time ago or a date in UTC (default 30d).")
@click.option("--until", metavar="WHEN", help="The end, in the same form (default now).")
@click.option("--pool", metavar="NAME", shell_complete=any_pool, help="Only this pool.")
@click.option("--budget", metavar="PATH", shell_complete=any_budget, help="Only this budget and those below it.")
@click.option("--by", type=click.Choice(["day", "week", "user"]), help="Add the figures of each day, week or user.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a row for each budget and period or user.")
@json_option
def report(as_csv: bool, **options: Any) -> None:
    """Show whether each budget got its share, and what the GPUs did.

    \b
    Examples:
      fairgpu report
      fairgpu report --budget vision --by week
      fairgpu report --by user --csv
      fairgpu report --since 2026-11-01 --until 2026-12-01 --csv > november.csv
    """
    if as_csv and wants_json():
        raise click.UsageError("give either --csv or --json.")
    figures = Client().report(**options)
    tell_standing(only_if_loading=as_csv or wants_json())
    exit_if_json(figures)
    if as_csv and options["by"] == "user":
        _write_users_csv(figures, sys.stdout)
    elif as_csv:
        write_csv(figures, sys.stdout)
    else:
        _print_cluster(figures)
        _print_budgets(figures)
        _print_users(figures)
        _print_bypassing(figures)
        _print_hardware(figures)
        _print_waits(figures)
        _print_periods(figures)


def _print_cluster(report: Report) -> None:
    scope = "".join(
        f", {kind} {name}" for kind, name in (("pool", report["pool"]), ("budget", report["budget"])) if name
    )
    say(f"From {_time(report['since'])} to {_time(report['until'])} UTC{scope}", bold=True)
    repairs, broken = report["repairs"], report["violations"]
    available, held = amount(report["available_gpu_hours"]), amount(report["held_gpu_hours"])
    delivered = (
        f"{percentage(report['delivered'])} of what was owed; worst budget {percentage(report['delivered_worst'])}"
    )
    top = [budget for path, budget in report["budgets"].items() if path.rpartition("/")[0] not in report["budgets"]]
    received, lost = sum(b["received"] for b in top), sum(b["lost_funded"] for b in top)
    wasted = f"; but {lost / received:.0%} of the time received was lost" if is_wasteful(lost, received) else ""
    lost_hours = f"{amount(lost)} funded and {amount(sum(b['lost_spare'] for b in top))} spare GPU-hours"
    print_fields(
        [
            ("Delivered", delivered + wasted if any(b["owed"] for b in top) else "nothing was owed"),
            ("Lost work", f"{percentage(report['lost'])} of the GPU time available: stops threw away {lost_hours}"),
            ("Availability", f"{percentage(report['availability'])} of the GPU time installed"),
            ("Occupancy", f"{percentage(report['occupancy'])}: jobs held {held} of {available} GPU-hours available"),
            ("Goodput", f"at most {percentage(report['goodput'])}"),
            ("Utilization", _utilization(report["utilization"])),
            ("Preemptions", f"{report['preemptions']:,}"),
            ("  Made way for", _counts(report["preemptions_by_cause"])),
            ("  Stopped", _counts(report["preemptions_by_class"])),
            (
                "Repairs",
                f"{repairs['without_person']:,} without a person, {repairs['with_person']:,} with one, "
                f"{repairs['under_way']:,} under way",
            ),
            ("Longest drain", duration(report["longest_drain"]) if report["longest_drain"] else None),
            ("Violations", f"{broken:,}; first, {report['first_violations'][0]}" if broken else None),
        ]
    )


def _utilization(used: Activity | None) -> str:
    if not used or not used["measured_gpu_hours"]:
        return UNKNOWN
    signals = ", ".join(f"{SIGNAL_LABELS[name]} {_signal(used, name)}" for name in SIGNALS)
    return f"{signals}; GPU-hours measured {amount(used['measured_gpu_hours'])}, idle {_idle(used)}"


def _print_budgets(report: Report) -> None:
    say()
    rows = [
        [
            path,
            percentage(b["claim"]),
            *map(amount, (b["owed"], b["received"], b["lost_funded"], b["spare"], b["lost_spare"])),
            *_verdict(b),
        ]
        for path, b in report["budgets"].items()
    ]
    print_table(
        ["BUDGET", ">CLAIM", ">OWED", ">RECEIVED", ">LOST", ">SPARE", ">LOST", ">DELIVERED", "GOT ITS SHARE"], rows
    )
    paragraph(
        "In GPU-hours. Each hour a budget is owed its claim, or what its funded jobs asked for if that is less. "
        "SPARE is free work, on top of what it RECEIVED. LOST is the part of each whose progress a stop threw away: "
        "jobs that save, and say so with --saves, lose less."
    )


def _print_users(report: Report) -> None:
    rows = [
        [user, path, *map(amount, (b["owed"], b["received"], b["lost_funded"], b["spare"])), *_user_verdict(b)]
        for user, figures in report.get("users", {}).items()
        for path, b in [*figures["budgets"].items(), *([("(in all)", figures)] if len(figures["budgets"]) > 1 else [])]
    ]
    if rows:
        say()
        print_table(["USER", "BUDGET", ">OWED", ">RECEIVED", ">LOST", ">SPARE", ">DELIVERED", "GOT THEIR SHARE"], rows)
        paragraph(
            "Each hour, the users of a budget share its claim equally, and none is owed more than they asked for."
        )


def _user_verdict(share: UserShare) -> list[str]:
    if (delivered := share["delivered"]) is None:
        return ["-", "nothing was owed"]
    short = f"no: {amount(share['owed'] * (1 - delivered))} short"
    return [percentage(delivered), short if is_short(delivered) else "yes"]


def _verdict(budget: BudgetFigures) -> list[str]:
    removed = " (since removed)" if budget["removed"] else ""
    if (delivered := budget["delivered"]) is None:
        return ["-", ("it asked for none" if budget["claim"] else "it has none") + removed]
    short = f"no: {amount(budget['owed'] * (1 - delivered))} short{'' if budget['leaf'] else ' below it'}"
    lost, received = budget["lost_funded"], budget["received"]
    wasted = f"; {lost / received:.0%} lost" if is_wasteful(lost, received) else ""
    return [percentage(delivered), (short if is_short(delivered) else "yes") + wasted + removed]


def _print_bypassing(report: Report) -> None:
    if hours := report["taken_gpu_hours_by_namespace"]:
        say()
        rows = [[name, amount(hours[name]), ""] for name in sorted(hours, key=lambda name: -hours[name])]
        print_table(["NAMESPACE", ">GPU-HOURS OUTSIDE FAIRGPU", ""], rows)
        paragraph("Pods that bypass fairgpu held these. No budget paid for them, and they do not count as available.")


def _print_hardware(report: Report) -> None:
    rows = [
        [path, *(_signal(used, name) for name in SIGNALS), _idle(used), _work(used)]
        for path, budget in report["budgets"].items()
        if (used := budget["utilization"])
    ]
    if rows:
        say()
        print_table(["BUDGET", ">BUSY", ">SM", ">TENSOR", ">IDLE HOURS", "WORK PER GPU-HOUR"], rows)


def _signal(used: Activity | None, name: str) -> str:
    value = used["signals"][name] if used else None
    return UNKNOWN if value is None else f"{value:.0%}"


def _idle(used: Activity) -> str:
    return UNKNOWN if used["idle_gpu_hours"] is None else amount(used["idle_gpu_hours"])


def _work(used: Activity) -> str:
    rates = {unit: work["per_gpu_hour"] for unit, work in used["progress"].items()}
    return "; ".join(f"{amount(rate)} {unit}" for unit, rate in rates.items() if rate is not None) or UNKNOWN


def _print_waits(report: Report) -> None:
    if waits := report["wait"]:
        say()
        rows = [[kind, *map(duration, (wait["p50"], wait["p90"], wait["max"])), ""] for kind, wait in waits.items()]
        print_table(["JOBS", ">MEDIAN WAIT", ">90% WAIT", ">LONGEST", ""], rows)


def _print_periods(report: Report) -> None:
    if report["periods"]:
        say()
        headers = ["FROM", ">DELIVERED", ">WORST", ">LOST", ">AVAILABLE", ">OCCUPIED", ">BUSY", ">90% WAIT", ">STOPS"]
        print_table([*headers, ""], list(map(_period_row, report["periods"])))


def _period_row(period: Figures) -> list[object]:
    parts = period["delivered"], period["delivered_worst"], period["lost"], period["availability"], period["occupancy"]
    wait = duration(period["wait"]["all"]["p90"]) if period["wait"] else "-"
    busy = _signal(period["utilization"], "busy")
    return [period["since"][:10], *map(percentage, parts), busy, wait, f"{period['preemptions']:,}", ""]


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} x {name.replace('_', ' ')}" for name, number in counts.items())


def _time(time: str) -> str:
    return time[:16].replace("T", " ")


Row = dict[str, object]
_FIRST = ("since", "until", "budget", "leaf", "removed", "claim", "owed", "received", "spare", "delivered")
# These CSV columns are there even for a period in which nothing was measured.
_HARDWARE = (*(f"signals.{name}" for name in SIGNAL_LABELS), "measured_gpu_hours", "idle_gpu_hours")
_LAST = ("lost", "lost_funded", "lost_spare")  # These come last, so that a script which counts columns keeps working.


def write_csv(report: Report, file: TextIO) -> None:
    """Each column is named for the keys that lead to its value in the JSON. An unknown value is left empty."""
    from fairgpu.tables.cells import csv_row

    rows = [row for period in report["periods"] or [report] for row in _rows(period)]
    hardware = (f"utilization.{name}" for name in _HARDWARE)
    others = (column for row in rows for column in row if column not in _LAST)
    columns = list(dict.fromkeys([*_FIRST, *hardware, *others, *_LAST]))
    file.write(csv_row(columns) + "\n")
    file.writelines(csv_row(map(row.get, columns)) + "\n" for row in rows)


def _write_users_csv(report: Report, file: TextIO) -> None:
    from fairgpu.tables.cells import csv_row

    columns = ("owed", "received", "spare", "delivered", "lost_funded", "lost_spare")
    file.write(csv_row(["since", "until", "user", "budget", *columns]) + "\n")
    for user, figures in report["users"].items():
        for path, share in figures["budgets"].items():
            file.write(csv_row([report["since"], report["until"], user, path, *map(share.get, columns)]) + "\n")


def _rows(period: Figures) -> Iterator[Row]:
    """Yield a row for the whole cluster, with no budget, and then one for each budget."""
    yield dict(
        _flat({key: value for key, value in period.items() if key not in ("budgets", "pool", "budget", "users")})
    )
    for path, budget in period["budgets"].items():
        yield {"since": period["since"], "until": period["until"], "budget": path, **dict(_flat(budget))}


def _flat(figures: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in figures.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None and not isinstance(value, list):
            yield prefix + key, value
