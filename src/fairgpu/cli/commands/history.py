"""`fairgpu import` and `fairgpu export`, which turn a scheduler's history into a scenario for the simulator."""

from __future__ import annotations

import gc
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fairgpu.cli.params import DURATION, HABITS, json_option
from fairgpu.cli.text import exit_if_json, paragraph, say, tell, wants_json
from fairgpu.client import Client
from fairgpu.errors import BadInput
from fairgpu.units import HOUR, SECOND, count

if TYPE_CHECKING:
    from fairgpu.importers import Imported


HEADING = "Written by fairgpu import, which assumed:"
NO_JOBS = "Jobs are missing: the scenario has budgets, but cannot be simulated until jobs.csv has rows."


def _columns(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    columns = {}
    for field, _, heading in (pair.partition("=") for pair in pairs):
        if not heading.strip():
            raise click.BadParameter(f"{field!r} needs the form FIELD=HEADER, as in gpus=num_cards")
        field = field.strip().lower().replace("-", "_")
        columns["budget" if field == "account" else field] = heading.strip()
    return columns


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Folder for the scenario.")
@click.option("--nodes", type=click.IntRange(1, 20_000), help="Nodes in the cluster.  [default: enough for the peak]")
@click.option(
    "--gpus-per-node", type=click.IntRange(1, 1024), help="GPUs in a node.  [default: the most that was used]"
)
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="FIELD=HEADER",
    callback=_columns,
    help="Names the column that holds id, user, budget, submit, start, end, duration, state, gpus, gpus_per_node, "
    "gpu_fraction, tres, nodes, limit, min_runtime, partition, pool, tag or saves.",
)
@click.option(
    "--gpu-tres",
    multiple=True,
    type=click.IntRange(1),
    metavar="ID",
    help="A TRES id that counts GPUs, in the job table of Slurm's database. Repeat it for each type.",
)
@click.option(
    "--max-skipped",
    type=click.IntRange(0, 100),
    default=20,
    show_default=True,
    metavar="PERCENT",
    help="Fail if skipped rows hold more than this share of the GPU-hours.",
)
@click.option(
    "--saves",
    type=HABITS,
    default="never",
    show_default=True,
    help="When jobs checkpoint, if no column says: notice, a duration, never, or mixed.",
)
@json_option
def import_(files: tuple[Path, ...], out: Path, saves: str, max_skipped: int, **options: Any) -> None:
    """Turn another scheduler's history into a scenario.

    Each FILE is recognised by its content: jobs from sacct or in a CSV, accounts from sacctmgr,
    sshare or Hadoop's fair-scheduler.xml, or nodes from scontrol, sinfo or a plain list.

    \b
    Examples:
      sacct -a -X -P --duplicates -S now-30days > jobs.txt \\
        -o JobID,User,Account,Submit,Start,End,Elapsed,Timelimit,AllocTRES
      sshare -a -P > accounts.txt
      scontrol show nodes > nodes.txt
      fairgpu import jobs.txt accounts.txt nodes.txt --out last-month
      fairgpu import trace.csv --column gpus=cards --saves 1h --out trace
    """
    from fairgpu.importers import import_files
    from fairgpu.importers.losses import Losses, describe
    from fairgpu.importers.sacct import COMMAND
    from fairgpu.sim.scenario_writer import JOBS_FILE, SCENARIO_FILE, write_scenario

    _protect(files, out / SCENARIO_FILE, out / JOBS_FILE)
    gc.disable()  # A history is millions of objects and no garbage, so collecting only slows the import.
    imported = import_files(files, saves=saves, **options)
    losses = Losses(imported)
    losses.check(max_skipped)
    report = _report(imported)
    report.update(skipped=losses.skipped, skipped_share=losses.share, adjusted=losses.adjusted)
    report["scenario"] = str(out / SCENARIO_FILE)
    if imported.scenario.jobs:
        results = str(out / "results")
        report["next"] = shlex.join(["fairgpu", "simulate", report["scenario"], "--out", results, "--policy", "all"])
    else:
        report["next"] = shlex.join(
            ["fairgpu", "import", "JOBS", *map(str, files), "--out", str(out), "--saves", saves]
        )
        report["assumed"].insert(0, f"{NO_JOBS} Import again with a CSV of jobs, or with the output of: {COMMAND}")
    skipped, notes = list(map(describe, losses.skipped)), [HEADING, *report["assumed"]]
    for title, lines in {"It skipped:": skipped, "It adjusted:": list(map(describe, losses.adjusted))}.items():
        notes += ["", title, *lines] if lines else []
    write_scenario(imported.scenario, out, notes)
    if not wants_json():
        _show_notes(report, skipped)
    for warning in losses.warnings():
        tell(f"Warning: {warning}", "yellow")
    exit_if_json(report)
    _show_result(report)


def _protect(inputs: tuple[Path, ...], scenario: Path, jobs: Path) -> None:
    """Refuse to overwrite any file but the result of an earlier import."""
    for output in filter(Path.exists, (scenario, jobs)):
        if any(path.exists() and path.samefile(output) for path in inputs):
            raise BadInput(f"{output} is an input, and would be overwritten: choose another folder for --out")
        if not (output.is_file() and scenario.is_file() and HEADING.encode() in scenario.read_bytes()[:100]):
            raise BadInput(f"{output} is not from an import, and would be overwritten: choose another folder for --out")


def _report(imported: Imported) -> dict[str, Any]:
    scenario = imported.scenario
    return {
        "files": [{"path": str(source.path), "format": source.format} for source in imported.sources],
        "jobs": len(scenario.jobs),
        "gpu_seconds": round(sum(job.nodes * job.gpus * job.duration for job in scenario.jobs) / SECOND),
        "budgets": len(list(scenario.budgets)),
        "nodes": len(scenario.nodes),
        "gpus": sum(node.gpus for node in scenario.nodes),
        "assumed": list(imported.assumed),
    }


def _show_notes(report: dict[str, Any], skipped: list[str]) -> None:
    for file in report["files"]:
        say(f"Read {file['path']}: {file['format']}")
    for title, notes in {"Assumed": report["assumed"], "Skipped": skipped}.items():
        if notes:
            say()
            say(title, bold=True)
        for note in notes:
            paragraph(note, lead="  - ")


def _show_result(report: dict[str, Any]) -> None:
    hours = count(round(report["gpu_seconds"] * SECOND / HOUR, 2), "GPU-hour")
    work = f"{count(report['jobs'], 'job')} ({hours})" if report["jobs"] else "no jobs"
    say()
    say(f"Wrote {report['scenario']}: {work}, {count(report['budgets'], 'budget')}, {count(report['gpus'], 'GPU')}.")
    say("Next:" if report["jobs"] else "Next, with a file of jobs in place of JOBS:")
    say(f"  {report['next']}")


FILES = ("jobs.csv", "scenario.yaml")


@click.command()
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Folder for the scenario.")
@click.option("--since", type=DURATION, default="30d", show_default=True, help="How far back to go.")
@json_option
def export(out: Path, since: float) -> None:
    """Write the server's history as a scenario.

    Edit its budgets or policy and simulate it, to see what a change would have done.

    \b
    Examples:
      fairgpu export --out last-month
      fairgpu export --out last-week --since 7d
    """
    from fairgpu.sim.folder import prepare_folder, writing_to

    exported = Client().export(since=since)
    prepare_folder(out, FILES, replace=False)
    with writing_to(out):
        for name in FILES:
            (out / name).write_text(exported["files"][name], encoding="utf-8")
    exit_if_json({"scenario": str(out / "scenario.yaml"), "notes": exported["notes"]})
    for note in exported["notes"]:
        say(note)
    say(f"Next: {shlex.join(['fairgpu', 'simulate', str(out), '--out', str(out / 'results')])}")
